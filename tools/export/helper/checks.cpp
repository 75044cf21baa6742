#include "tools/export/helper/checks.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "tools/export/fuse2fs/fuse2fs_process.hpp"
#include "tools/export/helper/file_system.hpp"
#include "tools/export/helper/footprint.hpp"
#include "tools/export/helper/mount_options.hpp"
#include "transport/io/files.hpp"
#include "transport/io/io_backend.hpp"
#include "transport/io/text.hpp"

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
    return path_of(directory);
}

Result<void> check_privilege() {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    if (syscall(SYS_capget, &header, sets.data()) < 0 ||
        (sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN)) == 0) {
        return Error{Errc::permission_denied,
                     "a block device needs root (CAP_SYS_ADMIN); use sudo, or --nbd, --file or "
                     "--mount alone, which need no privilege"};
    }
    return {};
}

Result<void> check_can_open(const char* node, std::string_view next_step) {
    if (!FileDescriptor(open(node, O_RDWR | O_CLOEXEC))) {
        const int cause = errno;
        return system_error(cause, fmt::format("cannot open {}", node), next_step);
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

Result<void> check_fuse() {
    TWINPATH_TRY(check_can_open(
        "/dev/fuse",
        fmt::format("a host needs 'modprobe fuse', and mode 0666 on it. {}", kWhatFuseNeeds)));
    return check_no_fuse_timeout();
}

// A helper gets the same back end as its attach, whose environment and filters it has.
Result<void> check_ublk() {
    const Result<std::unique_ptr<IoBackend>> backend = IoBackend::open();
    TWINPATH_TRY(backend);
    if ((*backend)->kind() != IoBackendKind::io_uring) {
        return Error{Errc::unsupported, "ublk works only on io_uring (" +
                                            (*backend)->why_not_io_uring() +
                                            "); use --block-driver fuse"};
    }
    ublk::load_driver();
    return ublk::check_support();
}

Result<BlockDriver> choose_device_driver(BlockDriver wanted) {
    TWINPATH_TRY(check_privilege());
    if (wanted != BlockDriver::fuse) {
        const Result<void> support = check_ublk();
        if (support) {
            return BlockDriver::ublk;
        }
        if (wanted == BlockDriver::ublk) {
            return Error{Errc::unsupported, support.error().message};
        }
    }
    TWINPATH_TRY(check_fuse());
    TWINPATH_TRY(check_can_open(
        "/dev/loop-control", "run 'modprobe loop', give the container that device, or use --nbd"));
    return BlockDriver::fuse;
}

Result<BlockDriver> choose_driver(const KernelDiskOptions& options) {
    const bool may_have_no_device = options.mount_dir && !options.needs_device;
    if (options.driver != BlockDriver::fuse2fs) {
        Result<BlockDriver> driver = choose_device_driver(options.driver);
        if (driver || options.driver != BlockDriver::automatic || !may_have_no_device) {
            return driver;
        }
    } else if (!may_have_no_device) {
        return Error{
            Errc::invalid_argument,
            "fuse2fs makes no block device; give --mount without --block, or another driver"};
    }
    TWINPATH_TRY(check_fuse());
    TWINPATH_TRY(fuse2fs::check_support(options));
    return BlockDriver::fuse2fs;
}

Result<void> check_not_hidden(const std::string& directory, const std::string& path) {
    std::error_code stale_mount;
    const std::string resolved = std::filesystem::weakly_canonical(path, stale_mount);
    if (directory == "/" || ((stale_mount ? path : resolved) + '/').starts_with(directory + '/')) {
        return Error{Errc::invalid_argument,
                     fmt::format("a mount on {} would hide {}, which Twinpath needs; move either",
                                 quoted_text(directory), quoted_text(path))};
    }
    return {};
}

Error taken_by_other_mount(const std::string& path) {
    return {Errc::in_use, fmt::format("something else is mounted on {}; unmount it, or name "
                                      "another place",
                                      quoted_text(path))};
}

Result<void> resolve_mount_dir(KernelDiskOptions& options) {
    TWINPATH_TRY(MountOptions::parse(options.mount_options));
    TWINPATH_ASSIGN(options.mount_dir, resolve_directory(*options.mount_dir, "the mount point"));
    const std::string& directory = *options.mount_dir;
    TWINPATH_TRY(check_not_hidden(directory, options.runtime_dir));
    for (const std::string& path : options.needed_paths) {
        TWINPATH_TRY(check_not_hidden(directory, path));
    }
    const std::optional<MountEntry> mounted = top_mount_at(directory);
    if (mounted && !Footprint(options).includes(*mounted)) {
        return taken_by_other_mount(directory);
    }
    return {};
}

Result<void> resolve_file(KernelDiskOptions& options) {
    TWINPATH_TRY(check_fuse());
    const std::filesystem::path given = *options.file;
    const Result<std::string> directory =
        resolve_directory(given.parent_path(), "the file's directory");
    TWINPATH_TRY(directory);
    const std::string& path = options.file.emplace(*directory / given.filename());
    options.driver = BlockDriver::fuse;
    if (const std::optional<MountEntry> mounted = top_mount_at(path)) {
        return mounted->source == Footprint::fuse_source(options) ? Result<void>{}
                                                                  : taken_by_other_mount(path);
    }
    struct stat status{};
    if (lstat(path.c_str(), &status) == 0 && (!S_ISREG(status.st_mode) || status.st_size > 0)) {
        return Error{Errc::in_use,
                     quoted_text(path) + " exists, and the disk would hide it; name a new file"};
    }
    return {};
}

}  // namespace

Result<void> check_kernel_disk_support(KernelDiskOptions options) {
    const Result<FileDescriptor> lock = lock_runtime_dir(options);
    TWINPATH_TRY(lock);
    const Result<KernelDiskOptions> resolved = resolve_options(options);
    release_runtime_dir(options, *lock);
    TWINPATH_TRY(resolved);
    return {};
}

Result<KernelDiskOptions> resolve_options(const KernelDiskOptions& options) {
    KernelDiskOptions resolved = options;
    if (options.file) {
        TWINPATH_TRY(resolve_file(resolved));
        return resolved;
    }
    if (options.mkfs) {
        TWINPATH_TRY(mkfs_command(*options.mkfs));
    }
    TWINPATH_ASSIGN(resolved.driver, choose_driver(options));
    if (options.mount_dir) {
        TWINPATH_TRY(resolve_mount_dir(resolved));
    }
    return resolved;
}

}  // namespace twinpath::exports
