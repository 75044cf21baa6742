#pragma once

#include <linux/ublk_cmd.h>

#include <deque>
#include <memory>

#include "tools/export/block/block_server.hpp"
#include "tools/export/ublk/control.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::exports {

// The one queue of a ublk device. Its commands travel on the event loop's own ring, so it makes
// no system call of its own.
//
// The kernel ends those commands only when the device is deleted, which is left to the caller.
// Free the queue through abandon().
class UblkQueue final : public BlockServer {
public:
    // For a device that is new, or whose recovery has begun. The kernel has all the commands when
    // this returns.
    static Result<std::unique_ptr<UblkQueue>> open(EventLoop& loop, ExportedDisk& disk,
                                                   tools::SharedMemory memory, ublk::DeviceId id);

private:
    // The kernel has a tag until it fills it with a request, and gets it back with the result.
    struct Tag final : mpio::Request {
        Tag(EventLoop& loop, UblkQueue& owner, uint16_t tag_number);
        void on_complete(mpio::IoStatus status) override;

        UblkQueue& queue;
        uint16_t number;
        bool awaits_answer = false;
        IoOperation command;
    };

    struct UnmapDescriptors {
        void operator()(const ublksrv_io_desc* descriptors) const;
    };

    UblkQueue(ExportedDisk& disk, tools::SharedMemory memory, ublk::DeviceId id);

    void fail_requests_in_disk() override;
    bool is_held_by_kernel() const override { return ublk::exists(id_); }

    Result<void> open_device();
    void on_request(Tag& tag, int result);
    void finish(Tag& tag, mpio::IoStatus status);
    void answer(Tag& tag, int result);
    void hand_back(Tag& tag, uint32_t command, int result);

    ublk::DeviceId id_;
    FileDescriptor device_;
    std::unique_ptr<const ublksrv_io_desc, UnmapDescriptors> descriptors_;  // one for each tag
    std::deque<Tag> tags_;
};

}  // namespace twinpath::exports
