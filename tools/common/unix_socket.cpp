#include "tools/common/unix_socket.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>

#include "tools/common/lingering.hpp"
#include "transport/io/address.hpp"
#include "transport/io/text.hpp"

namespace twinpath::tools {
namespace {

Result<SocketAddress> address_of(const std::string& path) {
    if (path.empty() || path.find('\0') != std::string::npos) {
        return Error{Errc::invalid_argument,
                     quoted_text(path) + " is not a socket path; give a file name"};
    }
    if (path.size() >= SocketAddress::kLongestUnixName) {
        return Error{Errc::invalid_argument,
                     fmt::format("the socket path {} is too long; use at most {} bytes",
                                 quoted_text(path), SocketAddress::kLongestUnixName - 1)};
    }
    return SocketAddress::of_unix_socket(path);
}

Result<FileDescriptor> open_socket() {
    FileDescriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!fd) {
        return system_error(errno, "cannot create a socket", "raise the limit on open files");
    }
    return fd;
}

Result<void> remove_stale_socket(const std::string& path) {
    struct stat status{};
    if (lstat(path.c_str(), &status) < 0) {
        return {};  // bind() reports whatever else is wrong with the path
    }
    if (!S_ISSOCK(status.st_mode)) {
        return Error{Errc::in_use,
                     quoted_text(path) + " exists and is not a socket; choose another path"};
    }
    for (Patience patience;;) {
        const Result<FileDescriptor> connection = connect_unix(path);
        if (!connection && (connection.error().code == Errc::unreachable ||
                            connection.error().code == Errc::not_found)) {
            unlink(path.c_str());
            return {};
        }
        // The process that began to listen, or 0 if it is hidden.
        ucred holder{};
        socklen_t length = sizeof(holder);
        if (connection) {
            getsockopt(connection->get(), SOL_SOCKET, SO_PEERCRED, &holder, &length);
        }
        const Liveness liveness = liveness_of(holder.pid);
        if (!patience.waits_for(liveness)) {
            return Error{
                Errc::in_use,
                fmt::format("the socket {} is in use by {}; stop that, or choose another path",
                            quoted_text(path),
                            liveness == Liveness::unseen ? "another process"
                                                         : describe_process(holder.pid))};
        }
    }
}

}  // namespace

Result<FileDescriptor> connect_unix(const std::string& path) {
    const Result<SocketAddress> address = address_of(path);
    TWINPATH_TRY(address);
    Result<FileDescriptor> fd = open_socket();
    TWINPATH_TRY(fd);
    if (connect(fd->get(), address->get(), address->length) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot connect to " + quoted_text(path),
                            "check the path, and that its process is running and yours");
    }
    fcntl(fd->get(), F_SETFL, 0);
    return fd;
}

Result<std::unique_ptr<UnixListener>> UnixListener::create(EventLoop& loop, const std::string& path,
                                                           ClientHandler on_client) {
    const Result<SocketAddress> address = address_of(path);
    TWINPATH_TRY(address);
    Result<FileDescriptor> fd = open_socket();
    TWINPATH_TRY(fd);
    TWINPATH_TRY(remove_stale_socket(path));
    // bind() gives the file the socket's mode, so it is never open to others.
    if (fchmod(fd->get(), S_IRUSR | S_IWUSR) < 0 ||
        bind(fd->get(), address->get(), address->length) < 0 || listen(fd->get(), SOMAXCONN) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot listen on " + quoted_text(path),
                            "choose a path in a directory that you can write to");
    }
    return std::unique_ptr<UnixListener>(
        new UnixListener(loop, path, *std::move(fd), std::move(on_client)));
}

std::unique_ptr<UnixListener> UnixListener::adopt(EventLoop& loop, FileDescriptor socket,
                                                  ClientHandler on_client) {
    sockaddr_un address{};
    socklen_t length = sizeof(address);
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length);
    return std::unique_ptr<UnixListener>(
        new UnixListener(loop, address.sun_path, std::move(socket), std::move(on_client)));
}

FileDescriptor UnixListener::release() {
    own_file_.reset();
    return acceptor_.release();
}

UnixListener::UnixListener(EventLoop& loop, std::string path, FileDescriptor socket,
                           ClientHandler on_client)
    : path_(std::move(path)),
      own_file_(file_at_path()),
      acceptor_(loop, std::move(socket), std::move(on_client)) {}

UnixListener::~UnixListener() {
    if (own_file_ && file_at_path() == own_file_) {
        unlink(path_.c_str());
    }
}

std::optional<UnixListener::FileIdentity> UnixListener::file_at_path() const {
    struct stat status{};
    if (lstat(path_.c_str(), &status) < 0) {
        return std::nullopt;
    }
    return FileIdentity(status.st_dev, status.st_ino);
}

}  // namespace twinpath::tools
