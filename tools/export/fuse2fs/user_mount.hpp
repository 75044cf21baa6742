#pragma once

#include "tools/export/block/options.hpp"
#include "tools/export/helper/background_sync.hpp"

namespace twinpath::exports {

// The disk's FUSE file, formatted and mounted as the options say, with no privilege.
class UserMount final : public Releasable {
public:
    explicit UserMount(KernelDiskOptions options) : options_(std::move(options)) {}

    // Takes the place of a mount whose fuse2fs has died.
    Result<void> set_up();

    // Only root could hide the mount, so release() may yet find a user.
    Result<std::string> write_out(const Interrupted& interrupted) override;
    Result<void> resume() override { return {}; }
    Result<void> release() override;

private:
    bool is_mounted() const;

    KernelDiskOptions options_;
    BackgroundSync sync_;
};

}  // namespace twinpath::exports
