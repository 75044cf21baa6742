#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "tools/export/exported_disk.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/page_buffer.hpp"

struct fuse_req;
struct fuse_session;

namespace twinpath::exports {

// A disk as one file: a FUSE file system whose root is that file, served from the event loop.
class FuseFile : Pinned {
public:
    // As the mount table shows it.
    static constexpr const char* kFileSystemType = "fuse.twinpath";

    // Mounts over the regular file at `path`. Unmounting is left to the caller.
    static Result<std::unique_ptr<FuseFile>> mount(EventLoop& loop, ExportedDisk& disk,
                                                   const std::string& path);

    // Fails all that the kernel waits for and all that it asks from now on, and frees the file
    // when the disk is done with its buffers.
    static void abandon(std::unique_ptr<FuseFile> file);

    ~FuseFile();

    // Since when the disk has had requests of ours and has completed none.
    std::optional<Instant> stalled_since() const;

private:
    struct Handlers;

    // Block I/O never takes the spare slots, so stat() and close() work while the disk stalls.
    static constexpr unsigned kQueueDepth = 48;
    static constexpr unsigned kSpareSlots = 8;

    // One request of the kernel's. It is read into `memory`, which then serves as its buffer.
    struct Slot final : DiskRequest, ListHook {
        void on_done(mpio::IoStatus status) override;

        FuseFile* file = nullptr;
        Bytes memory;
        fuse_req* request = nullptr;  // set while the disk has the slot
    };

    FuseFile(EventLoop& loop, ExportedDisk& disk, PageBuffer memory);

    Result<void> connect(const std::string& path);
    void disconnect();
    void watch();
    void read_requests();
    Slot& claim_slot(fuse_req* request, mpio::Operation operation, uint64_t offset,
                     uint64_t length);
    void reply(Slot& slot, mpio::IoStatus status);

    EventLoop& loop_;
    ExportedDisk& disk_;
    PageBuffer memory_;
    std::array<Slot, kQueueDepth + kSpareSlots> slots_;
    IntrusiveList<Slot> free_slots_;
    size_t slots_in_disk_ = 0;
    Instant last_progress_;
    fuse_session* session_ = nullptr;  // owns the descriptor of /dev/fuse
    IoOperation poll_;
};

}  // namespace twinpath::exports
