#include "tools/export/helper/fuse_mount.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <fuse_lowlevel.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include <array>
#include <cerrno>

#include "tools/common/child_process.hpp"
#include "tools/export/block/block_server.hpp"
#include "tools/export/block/options.hpp"
#include "tools/export/helper/captured_output.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {

Result<FileDescriptor> mount_fuse_file(const std::string& path, const std::string& source,
                                       bool read_only) {
    std::string program = "twinpath";
    std::string options = fmt::format("-o{},noexec,fsname={},subtype=twinpath,max_read={}",
                                      read_only ? "ro" : "rw", source, BlockServer::kMaxTransfer);
    std::array argv{program.data(), options.data()};
    fuse_args arguments{.argc = static_cast<int>(argv.size()), .argv = argv.data()};
    const fuse_lowlevel_ops none{};

    // libfuse and fusermount3 print their reasons.
    const CapturedOutput complaints;
    const FileDescriptor own_errors(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
    dup2(complaints.fd(), STDERR_FILENO);
    const std::unique_ptr<fuse_session, decltype(&fuse_session_destroy)> session(
        fuse_session_new(&arguments, &none, sizeof(none), nullptr), fuse_session_destroy);
    const bool is_mounted = session && fuse_session_mount(session.get(), path.c_str()) == 0;
    dup2(own_errors.get(), STDERR_FILENO);
    fuse_opt_free_args(&arguments);

    FileDescriptor connection(is_mounted ? fcntl(fuse_session_fd(session.get()), F_DUPFD_CLOEXEC, 0)
                                         : -1);
    if (!connection && geteuid() != 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
        return Error{Errc::permission_denied,
                     fmt::format("cannot mount FUSE on {}: no-new-privileges is set, under which "
                                 "fusermount3 cannot work; drop that setting, run this under "
                                 "'unshare -rm', or use --nbd",
                                 quoted_text(path))};
    }
    if (!connection) {
        return Error{Errc::permission_denied,
                     fmt::format("cannot mount FUSE on {}: {}; without root it needs fusermount3, "
                                 "from the package fuse3. {}",
                                 quoted_text(path), complaints.in_one_line(), kWhatFuseNeeds)};
    }
    fcntl(connection.get(), F_SETFL, O_NONBLOCK);
    return connection;
}

Result<void> unmount_fuse(const std::string& path, bool even_if_busy) {
    if (umount2(path.c_str(), UMOUNT_NOFOLLOW | (even_if_busy ? MNT_DETACH : 0)) == 0) {
        return {};
    }
    std::string cause = system_error(errno, "cannot unmount " + quoted_text(path)).message;
    if (errno == EPERM) {
        const CapturedOutput complaints;
        const Result<int> status =
            tools::run_to_its_end({.argv = {"fusermount3", even_if_busy ? "-uz" : "-u", "--", path},
                                   .stderr_fd = complaints.fd()});
        TWINPATH_TRY(status);
        if (*status == 0) {
            return {};
        }
        cause = complaints.in_one_line();
    }
    return Error{Errc::in_use, cause + "; stop what uses it, or use --force"};
}

}  // namespace twinpath::exports
