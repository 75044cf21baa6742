#include "tools/export/helper/device_mount.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <cerrno>

#include "tools/export/block/mount_table.hpp"
#include "tools/export/helper/device_link.hpp"
#include "tools/export/helper/file_system.hpp"
#include "tools/export/helper/mount_options.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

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

DeviceMount::DeviceMount(std::unique_ptr<HeldDevice> device, KernelDiskOptions options)
    : device_(std::move(device)), options_(std::move(options)) {}

Result<void> DeviceMount::set_up() {
    if (options_.mount_dir || options_.mkfs) {
        TWINPATH_ASSIGN(file_system_type_,
                        prepare_file_system({device_->path(), device_->fd()}, options_));
    }
    if (options_.overwrite) {
        ioctl(device_->fd(), BLKRRPART);  // the partitions that were formatted away
    }
    if (options_.mount_dir) {
        warn_of_hidden_files(*options_.mount_dir);
        TWINPATH_TRY(mount());
    }
    return {};
}

// The disk is of use without it.
FileDescriptor DeviceMount::create_link() const {
    if (!options_.link_dir) {
        return {};
    }
    Result<FileDescriptor> lock =
        create_device_link(*options_.link_dir, options_.wwid, device_->path());
    if (!lock) {
        log::write(log::Level::warning, lock.error().message);
        return {};
    }
    return *std::move(lock);
}

// The first sync takes the time, with the mount in place. The second has only what came meanwhile.
Result<std::string> DeviceMount::write_out(const Interrupted& interrupted) {
    TWINPATH_TRY(sync_.await(interrupted));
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
    return sync_.complaint();
}

Result<void> DeviceMount::resume() {
    std::optional<HeldMount> held = std::exchange(held_mount_, std::nullopt);
    return held ? held->put_back() : Result<void>();
}

Result<void> DeviceMount::release() {
    const bool was_mounted = held_mount_.has_value();
    const unsigned long flags = was_mounted ? held_mount_->flags() : 0;
    held_mount_.reset();
    // The link goes before the device's name can pass to another disk.
    const bool had_link =
        options_.link_dir && remove_device_link(*options_.link_dir, options_.wwid, device_->path());
    if (device_->try_release()) {
        return {};
    }
    if (had_link) {
        create_link();  // the attach still has its lock
    }
    const Error refusal = device_in_use(device_->path(), "open or mounted");
    if (const Result<void> mounted = was_mounted ? mount(flags) : Result<void>(); !mounted) {
        return Error{refusal.code, refusal.message + "; " + mounted.error().message};
    }
    return refusal;
}

Result<void> DeviceMount::mount(std::optional<unsigned long> flags) {
    const Result<MountOptions> asked = MountOptions::parse(options_.mount_options);
    TWINPATH_TRY(asked);
    const bool read_only = options_.geometry.read_only;
    if (::mount(device_->path().c_str(), options_.mount_dir->c_str(), file_system_type_.c_str(),
                flags.value_or(asked->flags | (read_only ? MS_RDONLY : 0)),
                asked->for_file_system.c_str()) < 0) {
        const int cause = errno;
        return system_error(
            cause,
            fmt::format("cannot mount the disk's {} on {}", printable(file_system_type_),
                        quoted_text(*options_.mount_dir)),
            cause == EINVAL && !asked->for_file_system.empty()
                ? "see dmesg, and check that it has the options " +
                      quoted_text(asked->for_file_system)
                : std::string(advice_on_mounting(cause, read_only)));
    }
    return {};
}

// Somebody may have unmounted it, or mounted something over it.
Result<void> DeviceMount::hold_mount() {
    const std::optional<MountEntry> top =
        options_.mount_dir ? top_mount_at(*options_.mount_dir) : std::nullopt;
    if (top && (top->device == device_->number() || top->source == device_->path())) {
        file_system_type_ = top->type;
        TWINPATH_ASSIGN(held_mount_, HeldMount::hold(top->path));
    }
    return {};
}

Result<void> DeviceMount::sync(const Interrupted& interrupted) {
    if (options_.geometry.read_only) {
        return {};
    }
    FileDescriptor root = held_mount_ ? held_mount_->open_root() : FileDescriptor();
    if (held_mount_ && !root) {
        sync_.complain(errno, "cannot open the file system");
    }
    sync_.start(device_->path(), sync_and_close, std::move(root),
                FileDescriptor(fcntl(device_->fd(), F_DUPFD_CLOEXEC, 0)));
    return sync_.await(interrupted);
}

}  // namespace twinpath::exports
