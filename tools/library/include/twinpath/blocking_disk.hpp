#pragma once

#include <span>
#include <twinpath/disk.hpp>

namespace twinpath {

// A Disk on a thread of its own, behind calls that wait. Any number of threads may call at once.
// Offsets and lengths are in bytes, and multiples of the block size.
class BlockingDisk : Pinned {
public:
    static Result<std::unique_ptr<BlockingDisk>> open(const DiskOptions& options);

    // Does not flush. No call may be in progress.
    ~BlockingDisk();

    std::string wwid() const;
    Geometry geometry() const;
    std::string status_json() const;

    Result<void> read(uint64_t offset, std::span<std::byte> buffer);
    Result<void> write(uint64_t offset, std::span<const std::byte> data);
    Result<void> write_zeroes(uint64_t offset, uint64_t length);
    Result<void> trim(uint64_t offset, uint64_t length);
    Result<void> flush();

private:
    class Worker;

    BlockingDisk();

    std::unique_ptr<Worker> worker_;
};

}  // namespace twinpath
