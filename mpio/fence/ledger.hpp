#pragma once

#include <set>

#include "initiator/path.hpp"

namespace twinpath::mpio {

// A nexus through which writes may still be on their way.
struct OpenNexus {
    bool operator==(const OpenNexus&) const = default;

    // With an epoch that is at least that of any login made, and all connections that may matter.
    initiator::Login login;
    std::set<std::string> wwids;  // of the disks that it has been used to write
};

// Durable storage by which doubt survives a crash.
class Ledger {
public:
    // What processes that have ended did not close cleanly.
    virtual std::vector<OpenNexus> leftovers() = 0;
    // Replaces the entry of that nexus, and claims the nexus for this process.
    virtual Result<void> record(const OpenNexus& entry) = 0;
    // As record(), but it need not wait for the medium. A record() of the same entry makes sure.
    virtual void record_ahead(const OpenNexus& entry) { std::ignore = record(entry); }
    // Leaves only these disks in the entry, or erases it if there are none, and gives up the nexus.
    // Does nothing if another process has claimed the nexus or changed its entry.
    virtual void release(const OpenNexus& entry, const std::set<std::string>& wwids_left) = 0;

protected:
    ~Ledger() = default;
};

// Keeps a ledger in step with the paths of one process. Without a ledger it does nothing.
class LedgerKeeper {
public:
    using Logins = std::vector<initiator::Login>;

    // `in_doubt` gives the logins that any disk has yet to fence.
    LedgerKeeper(Ledger* ledger, std::function<Logins()> in_doubt);

    // Logins of this nexus must start above this.
    srp::Epoch last_epoch(const srp::Nexus& nexus) const;
    // The logins that must be fenced before this disk takes a write.
    std::vector<initiator::Login> inherited_by(const std::string& wwid) const;

    // Both must succeed before the path carries a write to that disk.
    Result<void> note_scan(const initiator::Path& path);
    Result<void> note_write(const initiator::Path& path, const std::string& wwid);
    // Has the disk entered with the next entry of each nexus that lists it, and so with many
    // others.
    void expect_writes(const std::string& wwid) { expected_.insert(wwid); }
    // Begins that entry now, so that the first write finds it made.
    void enter_expected(const initiator::Path& path);
    // The logins that the disk inherited have been fenced.
    void end_inheritance(const std::string& wwid);
    // Leaves only what is still in doubt.
    void close(const std::function<bool(const srp::Nexus&, const std::string& wwid)>& is_settled);

private:
    struct Account {
        OpenNexus stored;
        initiator::Login inherited_login;
        std::set<std::string> inherited;
        std::set<std::string> written;
        bool is_claimed = false;
        bool is_durable = true;
    };

    static OpenNexus entry_of(const Account& account, const initiator::Login& login);
    std::vector<verbs::ConnectionName> open_connections(const Account& account,
                                                        const initiator::Login& latest) const;
    void add_expected(Account& account, const initiator::Path& path) const;
    Result<void> store(Account& account, const initiator::Login& login);

    Ledger* ledger_;
    std::function<Logins()> in_doubt_;
    std::set<std::string> expected_;
    std::map<srp::Nexus, Account> accounts_;
};

}  // namespace twinpath::mpio
