#include "tools/export/block/attachment.hpp"

#include <fmt/core.h>
#include <sys/mount.h>

#include <cerrno>

#include "tools/export/block/file_system.hpp"
#include "tools/export/block/footprint.hpp"
#include "tools/export/block/helper_process.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

constexpr std::string_view kForceIt = "check the disk's paths, or use --force";

}  // namespace

Attachment::Attachment(std::unique_ptr<HeldDevice> device, KernelDiskOptions options,
                       const mpio::Geometry& geometry, std::string wwid)
    : device_(std::move(device)),
      options_(std::move(options)),
      geometry_(geometry),
      wwid_(std::move(wwid)) {}

Result<void> Attachment::set_up() {
    if (options_.mount_dir || options_.mkfs) {
        TWINPATH_ASSIGN(file_system_type_, prepare_file_system(*device_, options_, geometry_));
    }
    if (options_.mount_dir) {
        TWINPATH_TRY(mount());
    }
    create_link();
    return {};
}

Result<void> Attachment::release() {
    const bool was_mounted = is_mounted();
    if (was_mounted) {
        TWINPATH_TRY(unmount());
    }
    // Only once our own mount is gone does it show whether the device has other users.
    Result<void> removed = release_device();
    if (!removed && was_mounted) {
        TWINPATH_TRY(mount());
    }
    return removed;
}

bool Attachment::is_mounted() const {
    const std::optional<MountEntry> top =
        options_.mount_dir ? top_mount_at(*options_.mount_dir) : std::nullopt;
    return top && top->device == device_->number();
}

Result<void> Attachment::mount() {
    if (::mount(device_->path().c_str(), options_.mount_dir->c_str(), file_system_type_.c_str(),
                geometry_.read_only ? MS_RDONLY : 0, nullptr) < 0) {
        const int cause = errno;
        return system_error(
            cause,
            fmt::format("cannot mount the disk's {} on {}", printable(file_system_type_),
                        quoted_text(*options_.mount_dir)),
            cause == ENODEV ? "this kernel lacks that file system" : "see dmesg");
    }
    return {};
}

Result<void> Attachment::unmount() {
    const Error busy{Errc::in_use,
                     fmt::format("the mount on {} is busy; stop what uses it (see 'fuser -vm'), or "
                                 "use --force",
                                 quoted_text(*options_.mount_dir))};
    // MNT_EXPIRE only marks an idle mount, so this finds a busy one without waiting for the disk.
    if (umount2(options_.mount_dir->c_str(), MNT_EXPIRE | UMOUNT_NOFOLLOW) < 0 && errno == EBUSY) {
        return busy;
    }
    // Unmounting would write the data out too, but would not tell us of a failure.
    TWINPATH_TRY(write_out(*options_.mount_dir, syncfs, kForceIt));
    if (umount2(options_.mount_dir->c_str(), UMOUNT_NOFOLLOW) < 0) {
        const int cause = errno;
        return cause == EBUSY
                   ? busy
                   : system_error(cause, "cannot unmount " + quoted_text(*options_.mount_dir),
                                  "use --force");
    }
    return {};
}

// The disk is of use without it.
void Attachment::create_link() {
    if (!options_.link_dir) {
        return;
    }
    auto link = DeviceLink::create(*options_.link_dir, wwid_, device_->path());
    if (link) {
        link_ = *std::move(link);
    } else {
        HelperProcess::warn(link.error().message);
    }
}

Result<void> Attachment::release_device() {
    TWINPATH_TRY(write_out(device_->path(), fsync, kForceIt));
    link_.reset();
    if (!device_->try_release()) {
        create_link();
        return Error{Errc::in_use, device_->path() +
                                       " is still open or mounted; stop what uses it, or use "
                                       "--force"};
    }
    return {};
}

}  // namespace twinpath::exports
