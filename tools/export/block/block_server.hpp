#pragma once

#include <memory>

#include "tools/export/exported_disk.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/page_buffer.hpp"

namespace twinpath::exports {

// Takes a block device's requests from the kernel to the disk, on the event loop.
//
// Writing back dirty pages is how the kernel frees memory, so a server must need none: its buffers
// are resident from the start, and it allocates nothing for a request.
class BlockServer : Pinned {
public:
    // The kernel splits what is larger. Together these bound the resident memory.
    static constexpr size_t kMaxTransfer = 256 * kKiB;
    static constexpr unsigned kQueueDepth = 64;

    // Of the requests since it started. Zeroing counts as a write, and a trim as nothing.
    struct Tally {
        uint64_t writes = 0;
        uint64_t failed_writes = 0;
        uint64_t failed_flushes = 0;  // other than by a lost cache
    };

    // Disconnects the server, and frees it when the disk and the kernel are done with its buffers.
    static void abandon(std::unique_ptr<BlockServer> server);

    virtual ~BlockServer() = default;

    // Fails all that the kernel waits for, and all that it asks from now on.
    virtual void disconnect() = 0;
    virtual bool is_connected() const = 0;

    const Tally& tally() const { return tally_; }
    bool has_lost_cache() const { return loss_cursor_.losses_known < disk_.cache_losses().count; }

protected:
    // Each buffer has a page in front of it, for the headers of a request.
    static constexpr size_t kHeaderRoom = 4 * kKiB;
    static constexpr size_t kSlotSize = kHeaderRoom + kMaxTransfer;

    static Result<PageBuffer> allocate_slots(size_t count);

    BlockServer(ExportedDisk& disk, PageBuffer memory);

    virtual bool is_held_by_kernel() const { return false; }

    mpio::Geometry geometry() const { return disk_.geometry(); }
    Bytes slot_memory(size_t index) const;
    void submit(mpio::Request& request);
    // Call it from each request's on_complete().
    void count_completion(const mpio::Request& request, mpio::IoStatus status);

private:
    ExportedDisk& disk_;
    PageBuffer memory_;
    mpio::LossCursor loss_cursor_;  // sticky, since the device's users cannot be told apart
    size_t requests_in_disk_ = 0;
    Tally tally_;
};

}  // namespace twinpath::exports
