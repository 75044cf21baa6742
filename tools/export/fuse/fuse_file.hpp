#pragma once

#include <array>
#include <memory>
#include <string>

#include "tools/export/block/block_server.hpp"

struct fuse_session;

namespace twinpath::exports {

// A disk as one file: a FUSE file system whose root is that file. libfuse allocates and locks for
// each request, so it gets only those that are not I/O.
class FuseFile final : public BlockServer {
public:
    // As the mount table shows it.
    static constexpr const char* kFileSystemType = "fuse.twinpath";

    // Mounts over the regular file at `path`. Unmounting is left to the caller.
    static Result<std::unique_ptr<FuseFile>> mount(EventLoop& loop, ExportedDisk& disk,
                                                   const std::string& path);

    ~FuseFile() override;

    void disconnect() override;
    bool is_connected() const override { return session_ != nullptr; }

private:
    struct Handlers;

    // Block I/O never takes the spare slots, so stat() and close() work while the disk stalls.
    static constexpr unsigned kSpareSlots = 6;

    // One request of the kernel's. It is read into `memory`, which then serves as its buffer.
    struct Slot final : mpio::Request {
        void on_complete(mpio::IoStatus status) override;

        FuseFile* file = nullptr;
        Bytes memory;
        uint64_t unique = 0;  // the kernel's name for the request
    };

    FuseFile(EventLoop& loop, ExportedDisk& disk, PageBuffer memory);

    Result<void> connect(const std::string& path);
    void watch();
    void read_requests();
    void handle(Slot& slot, Bytes message);
    void start(Slot& slot, mpio::Operation operation, uint64_t offset, uint64_t length);
    void start_fallocate(Slot& slot, ConstBytes message);
    void finish(Slot& slot, mpio::IoStatus status);
    void reply(const Slot& slot, int error, ConstBytes payload = {});

    std::array<Slot, kQueueDepth + kSpareSlots> slots_;
    IntrusiveList<Slot> free_slots_;
    fuse_session* session_ = nullptr;  // owns the descriptor of /dev/fuse
    IoOperation poll_;
};

}  // namespace twinpath::exports
