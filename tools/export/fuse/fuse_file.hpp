#pragma once

#include <array>

#include "tools/common/parcel.hpp"
#include "tools/export/block/block_server.hpp"

namespace twinpath::exports {

// A disk as one file: a FUSE file system whose root is that file. libfuse allocates and locks for
// each request, and cannot join a connection that has begun, so this speaks to the kernel itself.
//
// The kernel gives each request only once. So it is read straight into memory that outlasts the
// process, where a successor finds it.
class FuseFile final : public BlockServer {
public:
    // As the mount table shows it.
    static constexpr const char* kFileSystemType = "fuse.twinpath";

    // Whether the file system is still mounted or in use, and has not been aborted.
    static bool is_alive(const FileDescriptor& connection);

    // `connection` does not block. Takes up what a predecessor has left unanswered in `memory`.
    FuseFile(EventLoop& loop, ExportedDisk& disk, tools::SharedMemory memory,
             tools::SharedDescriptor connection);

private:
    // One request of the kernel's. It is read into `message`, and a write's data stays there.
    struct Slot final : mpio::Request {
        void on_complete(mpio::IoStatus status) override { file->finish(*this, status); }

        FuseFile* file = nullptr;
        Bytes message;
    };

    void fail_requests_in_disk() override;

    bool is_unanswered(const Slot& slot) const;
    Slot* slot_to_read_into();
    void watch();
    void read_requests();
    void handle(Slot& slot);
    void start(Slot& slot, mpio::Operation operation, uint64_t offset, uint64_t length);
    void start_write(Slot& slot);
    void start_fallocate(Slot& slot);
    void set_attributes(const Slot& slot);
    void finish(Slot& slot, mpio::IoStatus status);
    void reply(const Slot& slot, int error, ConstBytes payload = {}) const;
    template <typename Payload>
    void reply_with(const Slot& slot, const Payload& payload) const;

    tools::SharedDescriptor connection_;
    std::array<Slot, kScrapSlot + 1> slots_;
    IntrusiveList<Slot> free_slots_;
    IoOperation poll_;
};

}  // namespace twinpath::exports
