#include "tools/export/fuse2fs/user_mount.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>

#include "tools/export/fuse2fs/fuse2fs_process.hpp"
#include "tools/export/helper/file_system.hpp"
#include "tools/export/helper/fuse_mount.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

// The first hands fuse2fs what programs have changed in mapped files, and the second goes on to it.
int sync_user_mount(const std::string& directory) {
    const FileDescriptor root(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    return root && syncfs(root.get()) == 0 && fsync(root.get()) == 0 ? 0 : errno;
}

Result<void> prepare_ext4(const KernelDiskOptions& options) {
    const std::string path = backing_file_path(options);
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) {
        return system_error(errno, "cannot open " + quoted_text(path), "try again");
    }
    const Result<std::string> type = prepare_file_system({path, file.get()}, options);
    TWINPATH_TRY(type);
    if (!type->starts_with("ext")) {
        return Error{Errc::unsupported,
                     fmt::format("{} holds {}, which only the kernel can mount; run as root on a "
                                 "machine with loop devices or ublk, or use --file",
                                 options.disk_name, printable(*type))};
    }
    return {};
}

}  // namespace

Result<void> UserMount::set_up() {
    if (is_mounted()) {
        if (fuse2fs::is_running(options_)) {
            return {};
        }
        TWINPATH_TRY(unmount_fuse(*options_.mount_dir, true));
    }
    // One that outlives a lazy unmount would write beside the new one.
    fuse2fs::stop(options_);
    TWINPATH_TRY(prepare_ext4(options_));
    warn_of_hidden_files(*options_.mount_dir);
    log::info("mounting {} with fuse2fs, which keeps no journal", options_.disk_name);
    return fuse2fs::start(options_);
}

Result<std::string> UserMount::write_out(const Interrupted& interrupted) {
    if (!is_mounted()) {
        fuse2fs::stop(options_);
        return std::string();
    }
    const std::string& directory = *options_.mount_dir;
    if (!fuse2fs::is_running(options_)) {
        return "cannot write out " + quoted_text(directory) + ", since its fuse2fs has died";
    }
    if (const std::optional<std::string> process = find_user_of_directory(directory)) {
        return Error{Errc::in_use,
                     fmt::format("the mount on {} is busy in process {}; stop that, or use --force",
                                 quoted_text(directory), *process)};
    }
    sync_.start(quoted_text(directory), sync_user_mount, directory);
    TWINPATH_TRY(sync_.await(interrupted));
    return sync_.complaint();
}

Result<void> UserMount::release() {
    if (is_mounted()) {
        TWINPATH_TRY(unmount_fuse(*options_.mount_dir, false));
    }
    fuse2fs::stop(options_);
    return {};
}

bool UserMount::is_mounted() const {
    const std::optional<MountEntry> top = top_mount_at(*options_.mount_dir);
    return top && fuse2fs::is_its_mount(*top, options_);
}

}  // namespace twinpath::exports
