#include "tools/export/helper/held_mount.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include <cerrno>

#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

// statvfs() has the same values for these as mount() has.
constexpr unsigned long kKeptMountFlags =
    MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_SYNCHRONOUS | MS_NOATIME | MS_NODIRATIME;

Error unmount_error(int cause, const std::string& directory) {
    if (cause == EBUSY) {
        return {Errc::in_use,
                fmt::format("the mount on {} is busy; stop what uses it (see 'fuser -vm'), or use "
                            "--force",
                            quoted_text(directory))};
    }
    return system_error(cause, "cannot unmount " + quoted_text(directory), "use --force");
}

}  // namespace

Result<HeldMount> HeldMount::hold(const std::string& directory) {
    // MNT_EXPIRE only marks an idle mount, and the next use of the path clears the mark.
    if (umount2(directory.c_str(), MNT_EXPIRE | UMOUNT_NOFOLLOW) < 0 && errno == EBUSY) {
        return unmount_error(EBUSY, directory);
    }
    FileDescriptor copy(
        open_tree(AT_FDCWD, directory.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
    if (!copy) {
        return unmount_error(errno, directory);
    }
    struct statvfs status{.f_flag = MS_NOSUID | MS_NODEV};
    fstatvfs(copy.get(), &status);
    return HeldMount(directory, std::move(copy), status.f_flag & kKeptMountFlags);
}

HeldMount::HeldMount(std::string directory, FileDescriptor copy, unsigned long flags)
    : directory_(std::move(directory)), copy_(std::move(copy)), flags_(flags) {}

FileDescriptor HeldMount::open_root() const {
    return FileDescriptor(openat(copy_.get(), ".", O_RDONLY | O_CLOEXEC));
}

Result<void> HeldMount::hide() {
    if (umount2(directory_.c_str(), UMOUNT_NOFOLLOW) < 0) {
        return unmount_error(errno, directory_);
    }
    is_hidden_ = true;
    return {};
}

Result<void> HeldMount::put_back() {
    if (std::exchange(is_hidden_, false) &&
        move_mount(copy_.get(), "", AT_FDCWD, directory_.c_str(), MOVE_MOUNT_F_EMPTY_PATH) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot mount the disk again on " + quoted_text(directory_));
    }
    return {};
}

}  // namespace twinpath::exports
