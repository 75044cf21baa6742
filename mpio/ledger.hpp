#pragma once

#include <set>

#include "initiator/path.hpp"

namespace twinpath::mpio {

// A nexus through which writes may still be on their way.
struct OpenNexus {
    bool operator==(const OpenNexus&) const = default;

    initiator::Login login;  // with an epoch that is at least that of any login made
    std::set<std::string> wwids;
};

// Durable storage by which doubt survives a crash.
class Ledger {
public:
    // What processes that have ended did not close cleanly.
    virtual std::vector<OpenNexus> leftovers() = 0;
    // Replaces the entry of that nexus, and claims the nexus for this process.
    virtual Result<void> record(const OpenNexus& entry) = 0;
    // Does nothing if another process has claimed the nexus or changed its entry.
    virtual void erase(const OpenNexus& entry) = 0;

protected:
    ~Ledger() = default;
};

// Keeps a ledger in step with the paths of one process. Without a ledger it does nothing.
class LedgerKeeper {
public:
    explicit LedgerKeeper(Ledger* ledger);

    // Logins of this nexus must start above this.
    srp::Epoch last_epoch(const srp::Nexus& nexus) const;
    // The logins that must be fenced before this disk takes a write.
    std::vector<initiator::Login> inherited_by(const std::string& wwid) const;

    // Must succeed before the path carries a write.
    Result<void> record(const initiator::Path& path);
    // Erases the entries that leave nothing in doubt.
    void close(const std::function<bool(const OpenNexus&)>& is_settled);

private:
    Ledger* ledger_;
    std::vector<OpenNexus> inherited_;
    std::map<srp::Nexus, OpenNexus> entries_;
    std::set<srp::Nexus> claimed_;
};

}  // namespace twinpath::mpio
