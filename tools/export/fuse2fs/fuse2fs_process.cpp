#include "tools/export/fuse2fs/fuse2fs_process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <csignal>

#include "tools/common/child_process.hpp"
#include "tools/common/lingering.hpp"
#include "tools/export/fuse2fs/guard_image.hpp"
#include "tools/export/fuse2fs/guard_name.hpp"
#include "tools/export/helper/captured_output.hpp"
#include "tools/export/helper/mount_options.hpp"
#include "transport/io/files.hpp"
#include "transport/io/log.hpp"
#include "transport/io/units.hpp"

namespace twinpath::exports::fuse2fs {
namespace {

// Of e2fsck's exit status: it has changed something, or else it has given up.
constexpr int kRepaired = 1;
constexpr int kLowestFailure = 4;
// It ends by itself after an unmount, unless another namespace has a copy of the mount.
constexpr int kMillisecondsBetweenSignals = 200;

Result<std::string> find_tool(const std::string& name, std::string_view package) {
    Result<std::string> program = tools::find_program(name, "/usr/sbin:/sbin");
    if (!program) {
        return Error{Errc::not_found,
                     fmt::format("cannot find {}, which a mount without root or loop devices "
                                 "needs; install the package {}, or use --file or --nbd",
                                 name, package)};
    }
    return program;
}

// With fakeroot the user, who alone can enter the mount, has every right in it.
Result<std::string> options_for_fuse2fs(const KernelDiskOptions& options) {
    const Result<MountOptions> asked = MountOptions::parse(options.mount_options);
    TWINPATH_TRY(asked);
    const unsigned long flags = asked->flags | (options.geometry.read_only ? MS_RDONLY : 0);
    std::string list = "fakeroot";
    for (const auto& [flag, name] : {std::pair{MS_RDONLY, ",ro"},
                                     {MS_NOEXEC, ",noexec"},
                                     {MS_NOATIME, ",noatime"},
                                     {MS_SYNCHRONOUS, ",sync"}}) {
        list += (flags & flag) != 0 ? name : "";
    }
    return asked->for_file_system.empty() ? list : list + "," + asked->for_file_system;
}

Result<int> run_tool(tools::SpawnOptions spawn, const CapturedOutput& output) {
    const FileDescriptor no_input(open("/dev/null", O_RDONLY | O_CLOEXEC));
    spawn.stdin_fd = no_input.get();
    spawn.stdout_fd = spawn.stderr_fd = output.fd();
    spawn.parent_death_signal = SIGKILL;
    return tools::run_to_its_end(spawn);
}

// fuse2fs keeps no journal, and would allocate from bitmaps that a crash has left stale.
Result<void> repair_if_unclean(const KernelDiskOptions& options) {
    const Result<std::string> program = find_tool("e2fsck", "e2fsprogs");
    TWINPATH_TRY(program);
    const CapturedOutput output;
    const Result<int> status =
        run_tool({.argv = {*program, "-p", backing_file_path(options)}}, output);
    TWINPATH_TRY(status);
    if (*status >= kLowestFailure) {
        return Error{Errc::io_error,
                     fmt::format("the file system on {} needs a repair by hand: {}; run e2fsck on "
                                 "what --file gives",
                                 options.disk_name, output.in_one_line())};
    }
    if ((*status & kRepaired) != 0) {
        log::warning("e2fsck has repaired the file system on {}, which had not been unmounted",
                     options.disk_name);
    }
    return {};
}

std::optional<pid_t> find_process(const KernelDiskOptions& options) {
    for (const std::string& process : find_openers(backing_file_path(options))) {
        if (read_first_line("/proc/" + process + "/comm").starts_with("fuse2fs")) {
            return parse_digits<uint32_t>(process);
        }
    }
    return std::nullopt;
}

bool has_ended(const FileDescriptor& process, int milliseconds) {
    pollfd end{.fd = process.get(), .events = POLLIN};
    return poll(&end, 1, milliseconds) > 0;
}

Result<void> try_to_mount(const tools::SpawnOptions& spawn, const KernelDiskOptions& options) {
    // libfuse handles only those signals that it finds at their defaults.
    const auto disposition = std::signal(SIGTERM, SIG_DFL);
    const CapturedOutput output;
    const Result<int> status = run_tool(spawn, output);
    std::signal(SIGTERM, disposition);
    TWINPATH_TRY(status);
    // Its status does not tell.
    if (const std::optional<MountEntry> top = top_mount_at(*options.mount_dir);
        top && is_its_mount(*top, options)) {
        return {};
    }
    const std::string said = output.in_one_line();
    const std::string said_always = " " + backing_file_path(options) + ": Writing to the journal";
    return Error{Errc::io_error,
                 fmt::format("fuse2fs cannot mount {} on {}: {}; check that you own that "
                             "directory, and any --mount-options",
                             options.disk_name, quoted_text(*options.mount_dir),
                             said.substr(0, said.find(said_always)))};
}

Result<void> check_is_guarded(const KernelDiskOptions& options) {
    struct statvfs once_it_serves{};
    statvfs(options.mount_dir->c_str(), &once_it_serves);
    const std::optional<pid_t> process = find_process(options);
    if (!process ||
        read_first_line(fmt::format("/proc/{}/comm", *process)) != kGuardedFuse2fsName) {
        return Error{
            Errc::unsupported,
            "this fuse2fs takes no preloaded library, and without one it ignores the fsync "
            "of a directory; install the distribution's, or use --file"};
    }
    return {};
}

}  // namespace

Result<void> check_support(const KernelDiskOptions& options) {
    if (options.mkfs && options.mkfs != "ext4") {
        return Error{Errc::unsupported,
                     "without root and a block device only ext4 can be mounted; use --mkfs ext4"};
    }
    TWINPATH_TRY(find_tool("fuse2fs", "fuse2fs"));
    TWINPATH_TRY(find_tool("e2fsck", "e2fsprogs"));
    return {};
}

Result<void> start(const KernelDiskOptions& options) {
    const Result<std::string> program = find_tool("fuse2fs", "fuse2fs");
    TWINPATH_TRY(program);
    const Result<std::string> list = options_for_fuse2fs(options);
    TWINPATH_TRY(list);
    const Result<FileDescriptor> guard = open_guard();
    TWINPATH_TRY(guard);
    if (!options.geometry.read_only) {
        TWINPATH_TRY(repair_if_unclean(options));
    }
    tools::SpawnOptions spawn{
        .argv = {*program, backing_file_path(options), *options.mount_dir, "-s", "-o", *list},
        .environment = {fmt::format("LD_PRELOAD=/proc/self/fd/{}", guard->get())},
        .kept_fd = guard->get()};
    if ((*list + ",").find(",ro,") != std::string::npos) {
        spawn.argv.emplace_back("-r");  // fuse2fs does not tell the kernel
    }
    Result<void> mounted = try_to_mount(spawn, options);
    // libfuse 2 asks for an option that libfuse 3 refuses.
    if (!mounted && mounted.error().message.find("'nonempty'") != std::string::npos) {
        spawn.argv.emplace_back("-ononempty");
        mounted = try_to_mount(spawn, options);
    }
    TWINPATH_TRY(mounted);
    return check_is_guarded(options);
}

bool is_running(const KernelDiskOptions& options) {
    return find_process(options).has_value();
}

bool is_its_mount(const MountEntry& entry, const KernelDiskOptions& options) {
    return entry.type.starts_with("fuse") && entry.source == backing_file_path(options);
}

void stop(const KernelDiskOptions& options) {
    const std::optional<pid_t> id = find_process(options);
    const FileDescriptor process(id ? static_cast<int>(syscall(SYS_pidfd_open, *id, 0)) : -1);
    while (id && process && !has_ended(process, kMillisecondsBetweenSignals)) {
        // It gives up its handler before it writes out, and a signal would then kill it.
        if (tools::catches_signal(*id, SIGTERM)) {
            syscall(SYS_pidfd_send_signal, process.get(), SIGTERM, nullptr, 0);
        }
    }
}

}  // namespace twinpath::exports::fuse2fs
