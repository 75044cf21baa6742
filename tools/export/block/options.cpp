#include "tools/export/block/options.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>

#include "tools/export/block/file_system.hpp"
#include "tools/export/block/footprint.hpp"
#include "transport/io/files.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::exports {
namespace {

// Unlike realpath() this asks the directory itself nothing, so it works on a stale mount.
Result<std::string> resolve_directory(const std::string& path, std::string_view role) {
    const FileDescriptor directory(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory) {
        const int cause = errno;
        return system_error(cause, fmt::format("cannot use {} as {}", quoted_text(path), role),
                            "create that directory, or name another");
    }
    std::string resolved = read_link(fmt::format("/proc/self/fd/{}", directory.get()));
    if (resolved.empty()) {
        return Error{Errc::not_found, "cannot read /proc/self/fd; mount /proc"};
    }
    return resolved;
}

Result<void> check_privilege() {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    if (syscall(SYS_capget, &header, sets.data()) < 0 ||
        (sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN)) == 0) {
        return Error{Errc::permission_denied,
                     "a block device or a mount needs root (CAP_SYS_ADMIN); use sudo, or --nbd, "
                     "which needs no privilege"};
    }
    return {};
}

Result<void> check_driver(const char* node, std::string_view module) {
    if (!FileDescriptor(open(node, O_RDWR | O_CLOEXEC))) {
        const int cause = errno;
        return system_error(
            cause, fmt::format("cannot open {}", node),
            fmt::format("run 'modprobe {}', give the container that device, or use --nbd", module));
    }
    return {};
}

// From Linux 6.14 these end a FUSE connection that is slow to answer. Nothing else on the way
// from a file system to us has a timeout.
Result<void> check_no_fuse_timeout() {
    for (const std::string name : {"default_request_timeout", "max_request_timeout"}) {
        const std::string seconds = read_first_line("/proc/sys/fs/fuse/" + name);
        if (!seconds.empty() && seconds != "0") {
            return Error{Errc::unsupported,
                         fmt::format("the kernel would fail I/O that waits {}s for a path; set the "
                                     "sysctl fs.fuse.{} to 0",
                                     seconds, name)};
        }
    }
    return {};
}

Result<BlockDriver> choose_driver(BlockDriver wanted) {
    if (wanted != BlockDriver::fuse) {
        const Result<void> support = ublk::check_support();
        if (support) {
            return BlockDriver::ublk;
        }
        if (wanted == BlockDriver::ublk) {
            return Error{Errc::unsupported, support.error().message};
        }
    }
    TWINPATH_TRY(check_driver("/dev/fuse", "fuse"));
    TWINPATH_TRY(check_driver("/dev/loop-control", "loop"));
    TWINPATH_TRY(check_no_fuse_timeout());
    return BlockDriver::fuse;
}

Result<void> check_mount_dir(const KernelDiskOptions& options) {
    const std::string& directory = *options.mount_dir;
    if (directory == "/" || (options.runtime_dir + '/').starts_with(directory + '/')) {
        return Error{Errc::invalid_argument,
                     fmt::format("a mount on {} would hide the runtime directory {}; mount "
                                 "somewhere else",
                                 quoted_text(directory), quoted_text(options.runtime_dir))};
    }
    const std::optional<MountEntry> mounted = top_mount_at(directory);
    if (mounted && !Footprint(options).includes(*mounted)) {
        return Error{Errc::in_use, fmt::format("something else is mounted on {}; unmount it, or "
                                               "name another directory",
                                               quoted_text(directory))};
    }
    return {};
}

}  // namespace

Result<BlockDriver> parse_block_driver(std::string_view name) {
    constexpr std::array<std::string_view, 3> kNames{"auto", "ublk", "fuse"};
    return parse_choice<BlockDriver>(name, kNames, "a block driver");
}

Result<void> check_kernel_disk_support(const KernelDiskOptions& options) {
    const Result<KernelDiskOptions> resolved = resolve_options(options);
    TWINPATH_TRY(resolved);
    TWINPATH_TRY(lock_runtime_dir(*resolved));
    return {};
}

Result<KernelDiskOptions> resolve_options(const KernelDiskOptions& options) {
    if (options.mkfs) {
        TWINPATH_TRY(mkfs_command(*options.mkfs));
    }
    TWINPATH_TRY(check_privilege());

    KernelDiskOptions resolved = options;
    TWINPATH_ASSIGN(resolved.driver, choose_driver(options.driver));
    const auto runtime_dir = resolve_directory(options.runtime_dir, "the runtime directory");
    TWINPATH_TRY(runtime_dir);
    resolved.runtime_dir = *runtime_dir;
    if (options.mount_dir) {
        const auto mount_dir = resolve_directory(*options.mount_dir, "the mount point");
        TWINPATH_TRY(mount_dir);
        resolved.mount_dir = *mount_dir;
        TWINPATH_TRY(check_mount_dir(resolved));
    }
    return resolved;
}

Result<FileDescriptor> lock_runtime_dir(const KernelDiskOptions& options) {
    const std::string& path = options.runtime_dir;
    FileDescriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (directory && flock(directory.get(), LOCK_EX | LOCK_NB) == 0) {
        return directory;
    }
    const int cause = errno;
    if (cause == EWOULDBLOCK) {
        return Error{Errc::in_use, "another process already serves this block device, from " +
                                       quoted_text(path) + "; stop it first"};
    }
    return system_error(cause, "cannot lock " + quoted_text(path), "name another directory");
}

std::string fuse_file_path(const KernelDiskOptions& options) {
    return options.runtime_dir + (options.runtime_dir.ends_with('/') ? "disk" : "/disk");
}

}  // namespace twinpath::exports
