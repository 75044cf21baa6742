#include "tools/export/block/attachment.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <glob.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <cerrno>

#include "tools/export/block/file_system.hpp"
#include "tools/export/block/fuse_file.hpp"
#include "tools/export/block/mount_table.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

// `sync` is fsync or syncfs.
Result<void> write_out(const std::string& path, int (*sync)(int), std::string_view next_step) {
    const FileDescriptor fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!fd || sync(fd.get()) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot write out " + quoted_text(path), next_step);
    }
    return {};
}

std::vector<MountEntry> mounts_over(const std::string& fuse_file) {
    std::vector<MountEntry> mounts = read_mount_table();
    std::erase_if(mounts, [&](const MountEntry& entry) {
        return loop_backing_file(entry.device) != fuse_file;
    });
    return mounts;
}

std::vector<std::string> loop_devices_over(const std::string& fuse_file) {
    std::vector<std::string> paths;
    glob_t nodes{};
    if (glob("/dev/loop[0-9]*", 0, nullptr, &nodes) == 0) {
        for (const char* path : std::span(nodes.gl_pathv, nodes.gl_pathc)) {
            struct stat status{};
            if (stat(path, &status) == 0 && loop_backing_file(status.st_rdev) == fuse_file) {
                paths.emplace_back(path);
            }
        }
    }
    globfree(&nodes);
    return paths;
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
    if (umount2(entry.path.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot unmount " + quoted_text(entry.path),
                            "try 'umount --lazy'");
    }
    return {};
}

constexpr std::string_view kForceIt = "check the disk's paths, or use --force";

}  // namespace

Result<Attachment> Attachment::create(const KernelDiskOptions& options,
                                      const mpio::Geometry& geometry) {
    Result<LoopDevice> device = LoopDevice::attach(fuse_file_path(options), geometry);
    TWINPATH_TRY(device);
    Attachment attachment(*std::move(device), options.mount_dir, geometry.read_only);
    if (options.mount_dir || options.mkfs) {
        const Result<std::string> type = prepare_file_system(attachment.device_, options, geometry);
        TWINPATH_TRY(type);
        attachment.file_system_type_ = *type;
    }
    if (options.mount_dir) {
        TWINPATH_TRY(attachment.mount());
    }
    return attachment;
}

Attachment::Attachment(LoopDevice device, std::optional<std::string> mount_dir, bool read_only)
    : device_(std::move(device)), mount_dir_(std::move(mount_dir)), read_only_(read_only) {}

Result<void> Attachment::release() {
    const bool was_mounted = is_mounted();
    if (was_mounted) {
        TWINPATH_TRY(unmount());
    }
    // Only once our own mount is gone does it show whether the device has other users.
    Result<void> removed = remove_device();
    if (!removed && was_mounted) {
        TWINPATH_TRY(mount());
    }
    return removed;
}

bool Attachment::is_mounted() const {
    const std::optional<MountEntry> top = mount_dir_ ? top_mount_at(*mount_dir_) : std::nullopt;
    return top && top->device == device_.number();
}

Result<void> Attachment::mount() {
    if (::mount(device_.path().c_str(), mount_dir_->c_str(), file_system_type_.c_str(),
                read_only_ ? MS_RDONLY : 0, nullptr) < 0) {
        const int cause = errno;
        return system_error(cause,
                            fmt::format("cannot mount the disk's {} on {}",
                                        printable(file_system_type_), quoted_text(*mount_dir_)),
                            cause == ENODEV ? "this kernel lacks that file system" : "see dmesg");
    }
    return {};
}

Result<void> Attachment::unmount() {
    const Error busy{Errc::in_use,
                     fmt::format("the mount on {} is busy; stop what uses it (see 'fuser -vm'), or "
                                 "use --force",
                                 quoted_text(*mount_dir_))};
    // MNT_EXPIRE only marks an idle mount, so this finds a busy one without waiting for the disk.
    if (umount2(mount_dir_->c_str(), MNT_EXPIRE | UMOUNT_NOFOLLOW) < 0 && errno == EBUSY) {
        return busy;
    }
    // Unmounting would write the data out too, but would not tell us of a failure.
    TWINPATH_TRY(write_out(*mount_dir_, syncfs, kForceIt));
    if (umount2(mount_dir_->c_str(), UMOUNT_NOFOLLOW) < 0) {
        const int cause = errno;
        return cause == EBUSY ? busy
                              : system_error(cause, "cannot unmount " + quoted_text(*mount_dir_),
                                             "use --force");
    }
    return {};
}

Result<void> Attachment::remove_device() {
    TWINPATH_TRY(write_out(device_.path(), fsync, kForceIt));
    if (!device_.try_remove()) {
        return Error{Errc::in_use, device_.path() +
                                       " is still open or mounted; stop what uses it, or use "
                                       "--force"};
    }
    return {};
}

Result<void> write_out_caches(const KernelDiskOptions& options) {
    const std::string fuse_file = fuse_file_path(options);
    Result<void> first_failure;
    const auto attempt = [&](const std::string& path, int (*sync)(int)) {
        const Result<void> result = write_out(path, sync, "data that was not flushed may be lost");
        if (first_failure) {
            first_failure = result;
        }
    };
    for (const MountEntry& entry : mounts_over(fuse_file)) {
        attempt(entry.path, syncfs);
    }
    for (const std::string& device : loop_devices_over(fuse_file)) {
        attempt(device, fsync);
    }
    attempt(fuse_file, fsync);
    return first_failure;
}

Result<void> remove_mounts(const KernelDiskOptions& options) {
    const std::string fuse_file = fuse_file_path(options);
    std::vector<MountEntry> mounts = mounts_over(fuse_file);
    std::ranges::reverse(mounts);
    for (const MountEntry& entry : mounts) {
        TWINPATH_TRY(detach(entry));
    }
    // Last, since the others are recognised by its path.
    while (const std::optional<MountEntry> entry = top_mount_at(fuse_file)) {
        if (entry->type != FuseFile::kFileSystemType) {
            return Error{Errc::in_use,
                         "something else is mounted on " + quoted_text(fuse_file) + "; unmount it"};
        }
        TWINPATH_TRY(detach(*entry));
    }
    return {};
}

}  // namespace twinpath::exports
