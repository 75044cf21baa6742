#pragma once

#include <future>

#include "mpio/fence/ledger.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::stack {

// One state file for each open nexus. A lock on the file beside it tells a running process's entry
// from a leftover.
class FileLedger final : public mpio::Ledger, Pinned {
public:
    // Fails on a file that it cannot read, as that may stand for a write in doubt.
    static Result<std::unique_ptr<FileLedger>> open(const std::string& directory);
    virtual ~FileLedger() = default;

    std::vector<mpio::OpenNexus> leftovers() override { return leftovers_; }
    Result<void> record(const mpio::OpenNexus& entry) override;
    void record_ahead(const mpio::OpenNexus& entry) override;
    void release(const mpio::OpenNexus& entry, const std::set<std::string>& wwids_left) override;

private:
    explicit FileLedger(std::string directory) : directory_(std::move(directory)) {}

    std::string stem_of(const srp::Nexus& nexus) const;
    // Gives the entry that was recorded ahead, if that has worked.
    std::optional<mpio::OpenNexus> finish_writing(const srp::Nexus& nexus);
    Result<void> claim(const srp::Nexus& nexus);

    std::string directory_;
    std::vector<mpio::OpenNexus> leftovers_;
    std::map<srp::Nexus, FileDescriptor> locks_;
    std::map<srp::Nexus, std::future<std::optional<mpio::OpenNexus>>> writing_;
};

}  // namespace twinpath::stack
