#pragma once

#include <map>

#include "mpio/disk/disk_memory.hpp"
#include "tools/common/parcel.hpp"
#include "tools/common/shared_memory.hpp"

namespace twinpath::exports {

// The memories of all disks of one attach, in one file that outlasts the process.
class SharedMemories final : public mpio::DiskMemories {
public:
    // With what a predecessor has left in `file`, if that is not null.
    static Result<SharedMemories> open(tools::SharedDescriptor file);

    const tools::SharedDescriptor& file() const { return file_; }
    mpio::DiskMemory* memory_of(const std::string& wwid, uint32_t block_size) override;

    bool has_unflushed_writes() const;
    // A claim lasts no longer than its export. Call it before there are disks.
    void forget_claims_except(const std::function<bool(uint64_t key)>& is_exported);
    static uint64_t key_of(const std::string& wwid, uint32_t block_size);

private:
    explicit SharedMemories(tools::SharedDescriptor file) : file_(std::move(file)) {}

    tools::SharedDescriptor file_;
    std::map<uint64_t, tools::SharedMemory> slots_;  // by key
};

}  // namespace twinpath::exports
