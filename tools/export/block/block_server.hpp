#pragma once

#include <memory>

#include "tools/common/shared_memory.hpp"
#include "tools/export/exported_disk.hpp"
#include "transport/io/event_loop.hpp"

namespace twinpath::exports {

// Takes a block device's requests from the kernel to the disk, on the event loop.
//
// Writing back dirty pages is how the kernel frees memory, so a server must need none: its buffers
// are resident from the start, and it allocates nothing for a request. They outlast the process,
// for a successor that goes on with the same device.
class BlockServer : Pinned {
public:
    // The kernel splits what is larger. Together these bound the resident memory.
    static constexpr size_t kMaxTransfer = 256 * kKiB;
    static constexpr unsigned kQueueDepth = 64;

    // Of the requests since the device was made. Zeroing counts as a write, and a trim as nothing.
    struct Tally {
        uint64_t writes = 0;
        uint64_t failed_writes = 0;
        uint64_t failed_flushes = 0;  // other than by a lost cache
    };

    // For a device's first server. It takes milliseconds, so it is for a helper process.
    static Result<FileDescriptor> create_memory(const mpio::LossCursor& losses);
    static Result<tools::SharedMemory> map_memory(const FileDescriptor& memory);

    // Frees the server when the disk and the kernel are done with its buffers. Unless it has been
    // disconnected, what it has not answered is left for a successor.
    static void abandon(std::unique_ptr<BlockServer> server);

    virtual ~BlockServer() = default;

    // Fails all that the kernel waits for, and all that it asks from now on.
    void disconnect();
    bool is_connected() const { return mode_ != Mode::failing; }
    // Takes no more requests, for good.
    void wind_up() { mode_ = mode_ == Mode::serving ? Mode::winding_up : mode_; }
    bool is_idle() const { return requests_in_disk_ == 0; }

    const Tally& tally() const { return account_.tally; }
    bool has_lost_cache() const {
        return account_.losses.losses_known < disk_.cache_losses().count;
    }

protected:
    enum class Mode { serving, winding_up, silent, failing };

    // Beyond those for block I/O, so that stat() and close() work while the disk stalls.
    static constexpr unsigned kSpareSlots = 6;
    // One more, which the disk never has.
    static constexpr size_t kScrapSlot = kQueueDepth + kSpareSlots;
    // Each buffer has a page in front of it, for the headers of a request.
    static constexpr size_t kHeaderRoom = 4 * kKiB;

    BlockServer(ExportedDisk& disk, tools::SharedMemory memory);

    virtual void fail_requests_in_disk() = 0;
    virtual bool is_held_by_kernel() const { return false; }

    Mode mode() const { return mode_; }
    mpio::Geometry geometry() const { return disk_.geometry(); }
    Bytes slot_memory(size_t index) const;
    void submit(mpio::Request& request);
    // Call it from each request's on_complete(). Returns whether the kernel is to be answered.
    bool note_completion(const mpio::Request& request, mpio::IoStatus status);

private:
    // The first page of the memory.
    struct Account {
        Tally tally;
        mpio::LossCursor losses;  // sticky, since the device's users cannot be told apart
    };

    static constexpr size_t kSlotSize = kHeaderRoom + kMaxTransfer;
    static constexpr size_t kMemorySize = kHeaderRoom + (kScrapSlot + 1) * kSlotSize;

    ExportedDisk& disk_;
    tools::SharedMemory memory_;
    Account& account_;
    Mode mode_ = Mode::serving;
    size_t requests_in_disk_ = 0;
};

}  // namespace twinpath::exports
