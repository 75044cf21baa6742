#pragma once

#include <functional>
#include <future>
#include <memory>
#include <string>

#include "tools/export/block/device_link.hpp"
#include "tools/export/block/held_device.hpp"
#include "tools/export/block/held_mount.hpp"
#include "tools/export/block/options.hpp"

namespace twinpath::exports {

// The kernel's side of a KernelDisk: its device, named, formatted and mounted as the options say.
// All of it blocks on the disk, so it belongs in a helper process.
class Attachment {
public:
    using Interrupted = std::function<bool()>;

    Attachment(std::unique_ptr<HeldDevice> device, KernelDiskOptions options,
               const mpio::Geometry& geometry, std::string wwid);

    Result<void> set_up();
    // In place of set_up(), for what an earlier helper has set up.
    void take_over();
    HeldDevice& device() { return *device_; }

    // Refuses a disk that is in use, or else shuts new users out of the mount and writes out all
    // cached data. Returns the kernel's complaint about that data, if any. Whatever the result,
    // resume() or release() comes next.
    Result<std::string> write_out(const Interrupted& interrupted);
    // Needs no answer from the disk.
    Result<void> resume();
    // Unmounts and lets go of the device, or leaves both in service.
    Result<void> release();

private:
    Result<void> mount(unsigned long flags);
    void create_link();
    Result<void> hold_mount();
    Result<void> sync(const Interrupted& interrupted);
    Result<void> await_sync(const Interrupted& interrupted);

    std::unique_ptr<HeldDevice> device_;
    KernelDiskOptions options_;
    mpio::Geometry geometry_;
    std::string wwid_;
    std::string file_system_type_;
    std::optional<HeldMount> held_mount_;
    std::future<int> sync_;  // gives an errno; nothing interrupts a sync, so it has a thread
    std::string sync_complaint_;
    std::unique_ptr<DeviceLink> link_;  // goes before the device's name can pass to another disk
};

}  // namespace twinpath::exports
