#pragma once

#include <memory>
#include <string>

#include "tools/export/block/options.hpp"
#include "tools/export/helper/background_sync.hpp"
#include "tools/export/helper/held_device.hpp"
#include "tools/export/helper/held_mount.hpp"
#include "tools/export/helper/releasable.hpp"

namespace twinpath::exports {

// A block device, named, formatted and mounted as the options say.
class DeviceMount final : public Releasable {
public:
    DeviceMount(std::unique_ptr<HeldDevice> device, KernelDiskOptions options);

    Result<void> set_up();
    // Gives the link's lock, if there is a link.
    FileDescriptor create_link() const;

    Result<std::string> write_out(const Interrupted& interrupted) override;
    Result<void> resume() override;
    Result<void> release() override;

private:
    // With the flags that the options give, unless there are others.
    Result<void> mount(std::optional<unsigned long> flags = std::nullopt);
    Result<void> hold_mount();
    Result<void> sync(const Interrupted& interrupted);

    std::unique_ptr<HeldDevice> device_;
    KernelDiskOptions options_;
    std::string file_system_type_;
    std::optional<HeldMount> held_mount_;
    BackgroundSync sync_;
};

}  // namespace twinpath::exports
