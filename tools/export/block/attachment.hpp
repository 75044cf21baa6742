#pragma once

#include <memory>
#include <string>

#include "tools/export/block/device_link.hpp"
#include "tools/export/block/held_device.hpp"
#include "tools/export/block/options.hpp"

namespace twinpath::exports {

// The kernel's side of a KernelDisk: its device, named, formatted and mounted as the options say.
// All of it blocks on the disk, so it belongs in a helper process.
class Attachment {
public:
    Attachment(std::unique_ptr<HeldDevice> device, KernelDiskOptions options,
               const mpio::Geometry& geometry, std::string wwid);

    Result<void> set_up();
    HeldDevice& device() { return *device_; }

    // Unmounts and lets go of the device, or leaves both in service.
    Result<void> release();

private:
    bool is_mounted() const;
    Result<void> mount();
    Result<void> unmount();
    void create_link();
    Result<void> release_device();

    std::unique_ptr<HeldDevice> device_;
    KernelDiskOptions options_;
    mpio::Geometry geometry_;
    std::string wwid_;
    std::string file_system_type_;
    std::unique_ptr<DeviceLink> link_;  // goes before the device's name can pass to another disk
};

}  // namespace twinpath::exports
