#include "tools/export/block/attachment.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <cerrno>
#include <filesystem>

#include "tools/export/block/file_system.hpp"
#include "tools/export/block/helper_process.hpp"
#include "tools/export/block/mount_table.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

constexpr Duration kInterruptionCheckInterval = 10ms;

std::string_view advice_on_mounting(int cause, bool read_only) {
    if (cause == ENODEV) {
        return "this kernel lacks that file system";
    }
    if (cause == EROFS && read_only) {
        return "its journal must be replayed, which writes; detach it from the host that has it "
               "mounted, or attach it once for writing";
    }
    if (cause == EINVAL) {
        return "see dmesg; unmount any dead mount of the same file system, or else check it with "
               "--block and fsck";
    }
    return "see dmesg, and check it with --block and fsck";
}

Error device_in_use(const std::string& device, std::string_view how) {
    return {Errc::in_use,
            fmt::format("{} is still {}; stop what uses it, or use --force", device, how)};
}

// Takes the descriptors, since the device and the mount count as in use until they are closed.
int sync_and_close(FileDescriptor root, FileDescriptor device) {
    const int cause = root && syncfs(root.get()) < 0 ? errno : 0;
    return fsync(device.get()) < 0 ? errno : cause;
}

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
    if (options_.overwrite) {
        ioctl(device_->fd(), BLKRRPART);  // the partitions that were formatted away
    }
    if (options_.mount_dir) {
        std::error_code unreadable;
        if (!std::filesystem::is_empty(*options_.mount_dir, unreadable) && !unreadable) {
            HelperProcess::warn("the mount hides what is in " + quoted_text(*options_.mount_dir));
        }
        // Else whoever can write to the LUN could become root here.
        TWINPATH_TRY(mount(MS_NOSUID | MS_NODEV | (geometry_.read_only ? MS_RDONLY : 0)));
    }
    create_link();
    return {};
}

void Attachment::take_over() {
    if (options_.link_dir) {
        DeviceLink::remove_stale(*options_.link_dir);
    }
    create_link();
}

// The first sync takes the time, with the mount in place. The second has only what came meanwhile.
Result<std::string> Attachment::write_out(const Interrupted& interrupted) {
    TWINPATH_TRY(await_sync(interrupted));
    if (const std::optional<std::string> process = device_->find_lasting_opener()) {
        return device_in_use(device_->path(), "open in process " + *process);
    }
    TWINPATH_TRY(hold_mount());
    if (held_mount_) {
        TWINPATH_TRY(sync(interrupted));
        TWINPATH_TRY(held_mount_->hide());
    }
    // Only now does it show which other mounts were mere copies of ours.
    if (const std::optional<std::string> place = find_mount_anywhere(device_->number())) {
        return device_in_use(device_->path(), "mounted on " + *place);
    }
    TWINPATH_TRY(sync(interrupted));
    return sync_complaint_;
}

Result<void> Attachment::resume() {
    std::optional<HeldMount> held = std::exchange(held_mount_, std::nullopt);
    return held ? held->put_back() : Result<void>();
}

Result<void> Attachment::release() {
    const bool was_mounted = held_mount_.has_value();
    const unsigned long flags = was_mounted ? held_mount_->flags() : 0;
    held_mount_.reset();
    link_.reset();
    if (device_->try_release()) {
        return {};
    }
    create_link();
    const Error refusal = device_in_use(device_->path(), "open or mounted");
    if (const Result<void> mounted = was_mounted ? mount(flags) : Result<void>(); !mounted) {
        return Error{refusal.code, refusal.message + "; " + mounted.error().message};
    }
    return refusal;
}

Result<void> Attachment::mount(unsigned long flags) {
    if (::mount(device_->path().c_str(), options_.mount_dir->c_str(), file_system_type_.c_str(),
                flags, nullptr) < 0) {
        const int cause = errno;
        return system_error(
            cause,
            fmt::format("cannot mount the disk's {} on {}", printable(file_system_type_),
                        quoted_text(*options_.mount_dir)),
            advice_on_mounting(cause, geometry_.read_only));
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

// Somebody may have unmounted it, or mounted something over it.
Result<void> Attachment::hold_mount() {
    const std::optional<MountEntry> top =
        options_.mount_dir ? top_mount_at(*options_.mount_dir) : std::nullopt;
    if (top && (top->device == device_->number() || top->source == device_->path())) {
        file_system_type_ = top->type;
        TWINPATH_ASSIGN(held_mount_, HeldMount::hold(top->path));
    }
    return {};
}

Result<void> Attachment::sync(const Interrupted& interrupted) {
    if (geometry_.read_only) {
        return {};
    }
    FileDescriptor root = held_mount_ ? held_mount_->open_root() : FileDescriptor();
    if (held_mount_ && !root) {
        sync_complaint_ = system_error(errno, "cannot open the file system").message;
    }
    sync_ = std::async(std::launch::async, sync_and_close, std::move(root),
                       FileDescriptor(fcntl(device_->fd(), F_DUPFD_CLOEXEC, 0)));
    return await_sync(interrupted);
}

Result<void> Attachment::await_sync(const Interrupted& interrupted) {
    if (!sync_.valid()) {
        return {};
    }
    while (sync_.wait_for(kInterruptionCheckInterval) != std::future_status::ready) {
        if (interrupted()) {
            return Error{Errc::timed_out, "the cached data is still being written out"};
        }
    }
    if (const int cause = sync_.get(); cause != 0) {
        sync_complaint_ = system_error(cause, "cannot write out " + device_->path()).message;
    }
    return {};
}

}  // namespace twinpath::exports
