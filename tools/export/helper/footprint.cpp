#include "tools/export/helper/footprint.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <cerrno>

#include "tools/export/fuse/fuse_file.hpp"
#include "tools/export/fuse2fs/fuse2fs_process.hpp"
#include "tools/export/helper/device_link.hpp"
#include "tools/export/helper/fuse_mount.hpp"
#include "tools/export/helper/loop_device.hpp"
#include "tools/export/helper/udev.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

// ext4 and XFS have the same request. With this argument it writes everything out first.
constexpr unsigned long kShutDownFileSystem = _IOR('X', 125, uint32_t);
constexpr uint32_t kAfterWritingOut = 0;

FileDescriptor open_for_sync(const std::string& path) {
    return FileDescriptor(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

// BLKFLSBUF reaches a file system that is mounted where we cannot see it.
int sync_device(int device) {
    ioctl(device, BLKFLSBUF, 0);
    return fsync(device);
}

// Else a process that goes on writing would be told of success, for data that has nowhere to go.
void shut_down_file_system(const MountEntry& entry) {
    const FileDescriptor root = open_for_sync(entry.path);
    struct stat status{};
    // The path may lead to somebody else's mount, over ours.
    if (root && fstat(root.get(), &status) == 0 && status.st_dev == entry.device) {
        ioctl(root.get(), kShutDownFileSystem, &kAfterWritingOut);
    }
}

bool is_empty_file(const std::string& path) {
    struct stat status{};
    return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0;
}

Result<void> detach(const MountEntry& entry) {
    if (std::ranges::count(read_mount_table(), entry.id, &MountEntry::id) == 0) {
        return {};  // it went with another, which it was a copy of
    }
    const std::optional<MountEntry> top = top_mount_at(entry.path);
    if (!top || top->id != entry.id) {
        return Error{Errc::in_use, "something else is mounted over the disk on " +
                                       quoted_text(entry.path) + "; unmount it"};
    }
    if (entry.type.starts_with("fuse")) {
        return unmount_fuse(entry.path, true);
    }
    if (umount2(entry.path.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot unmount " + quoted_text(entry.path),
                            "try 'umount --lazy'");
    }
    return {};
}

Result<void> create_empty_file(const std::string& path, std::string_view next_step) {
    if (mknod(path.c_str(), S_IFREG | S_IRUSR | S_IWUSR, 0) == 0) {
        return {};
    }
    const int cause = errno;
    if (cause == EEXIST && is_empty_file(path)) {
        return {};
    }
    return system_error(cause, "cannot create " + quoted_text(path), next_step);
}

// The user's file counts only while it is ours, since another attach may have the same one.
std::string own_fuse_file(const KernelDiskOptions& options) {
    const std::vector<MountEntry> table = read_mount_table();
    const auto mounted =
        std::ranges::find(table, Footprint::fuse_source(options), &MountEntry::source);
    return options.file && mounted != table.end() ? mounted->path : backing_file_path(options);
}

}  // namespace

Result<void> Footprint::claim(const KernelDiskOptions& options) {
    TWINPATH_TRY(create_empty_file(backing_file_path(options), "use an empty runtime directory"));
    return options.file ? create_empty_file(*options.file, "name a new file where you can write")
                        : Result<void>{};
}

std::string Footprint::fuse_source(const KernelDiskOptions& options) {
    return fmt::format("twinpath-{:016x}", to_underlying(ublk_mark(options)));
}

// Not the directory's name, which another container may use too.
ublk::OwnerMark Footprint::ublk_mark(const KernelDiskOptions& options) {
    struct stat status{};
    stat(options.runtime_dir.c_str(), &status);
    const std::array<uint64_t, 2> identity{status.st_dev, status.st_ino};
    return ublk::OwnerMark{stable_hash(std::as_bytes(std::span(identity)))};
}

Footprint::Footprint(const KernelDiskOptions& options)
    : options_(options),
      fuse_file_(own_fuse_file(options)),
      ublk_devices_(ublk::devices_of(ublk_mark(options))) {}

// A dead ublk device has left /sys, but its name is not used again while it is mounted.
bool Footprint::includes(const MountEntry& entry) const {
    return loop_backing_file(entry.device) == fuse_file_ ||
           fuse2fs::is_its_mount(entry, options_) ||
           std::ranges::any_of(ublk_devices_, [&](ublk::DeviceId id) {
               return ublk::is_part_of(id, entry.source);
           });
}

std::vector<MountEntry> Footprint::mounts() const {
    std::vector<MountEntry> entries = read_mount_table();
    std::erase_if(entries, [this](const MountEntry& entry) { return !includes(entry); });
    return entries;
}

std::vector<std::string> Footprint::devices() const {
    std::vector<std::string> paths = paths_matching("/dev/loop[0-9]*");
    std::erase_if(paths, [this](const std::string& path) {
        struct stat status{};
        return stat(path.c_str(), &status) < 0 || loop_backing_file(status.st_rdev) != fuse_file_;
    });
    for (const ublk::DeviceId id : ublk_devices_) {
        paths.push_back(ublk::block_device_path(id));
        // Each partition has a cache of its own.
        std::ranges::copy(paths_matching(paths.back() + "p[0-9]*"), std::back_inserter(paths));
    }
    return paths;
}

std::string Footprint::write_out_caches() const {
    std::string complaint;
    const auto attempt = [&](const std::string& path, int (*sync)(int)) {
        const FileDescriptor fd = open_for_sync(path);
        if ((!fd || sync(fd.get()) < 0) && complaint.empty()) {
            const int cause = errno;
            complaint = system_error(cause, "cannot write out " + quoted_text(path)).message;
        }
    };
    for (const MountEntry& entry : mounts()) {
        attempt(entry.path, syncfs);
        if (fuse2fs::is_its_mount(entry, options_)) {
            attempt(entry.path, fsync);  // the kernel passes no syncfs on
        }
    }
    std::ranges::for_each(mounts(), shut_down_file_system);
    stop_fuse2fs();
    for (const std::string& device : devices()) {
        attempt(device, sync_device);
    }
    if (top_mount_at(fuse_file_)) {
        attempt(fuse_file_, fsync);
    }
    return complaint;
}

void Footprint::fail_waiting_requests() const {
    std::ranges::for_each(ublk_devices_, ublk::stop_device);
}

// The mounts go first, since they are recognised by the rest.
Result<void> Footprint::remove() const {
    stop_fuse2fs();
    std::vector<MountEntry> entries = mounts();
    std::ranges::reverse(entries);
    for (const MountEntry& entry : entries) {
        TWINPATH_TRY(detach(entry));
    }
    for (const std::string& device : devices()) {
        if (options_.link_dir) {
            remove_device_link(*options_.link_dir, options_.wwid, device);
        }
        if (device.starts_with("/dev/loop")) {
            LoopDevice::dismiss(device, fuse_file_);
        }
    }
    for (const ublk::DeviceId id : ublk_devices_) {
        TWINPATH_TRY(ublk::delete_device(id));
    }
    remove_udev_properties(options_);
    return remove_fuse_file();
}

// Looking for it takes long on a host with many open files.
void Footprint::stop_fuse2fs() const {
    if (top_mount_at(fuse_file_) && devices().empty()) {
        fuse2fs::stop(options_);
    }
}

Result<void> Footprint::remove_fuse_file() const {
    while (const std::optional<MountEntry> entry = top_mount_at(fuse_file_)) {
        if (entry->type != FuseFile::kFileSystemType) {
            return Error{Errc::in_use, "something else is mounted on " + quoted_text(fuse_file_) +
                                           "; unmount it"};
        }
        TWINPATH_TRY(detach(*entry));
    }
    remove_if_empty(fuse_file_);
    remove_if_empty(backing_file_path(options_));
    return {};
}

void remove_if_empty(const std::string& file) {
    if (is_empty_file(file)) {
        unlink(file.c_str());
    }
}

}  // namespace twinpath::exports
