#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>

#include "tools/common/acceptor.hpp"

namespace twinpath::tools {

// Returns a blocking stream socket, and never waits for the listener. The error is
// Errc::not_found if there is no such file, and Errc::unreachable if nobody listens on it.
Result<FileDescriptor> connect_unix(const std::string& path);

// Listens on a stream socket that only its owner may use, and removes it at the end. It replaces
// a socket that nobody listens on, and refuses any other file.
class UnixListener : Pinned {
public:
    // Gets a non-blocking socket. It may destroy the listener.
    using ClientHandler = Acceptor::ClientHandler;

    static Result<std::unique_ptr<UnixListener>> create(EventLoop& loop, const std::string& path,
                                                        ClientHandler on_client);
    // Goes on with a socket that release() gave.
    static std::unique_ptr<UnixListener> adopt(EventLoop& loop, FileDescriptor socket,
                                               ClientHandler on_client);
    ~UnixListener();

    // Stops accepting, and leaves the file in place. Clients wait for whoever adopts the socket.
    FileDescriptor release();

    const std::string& path() const { return path_; }

private:
    using FileIdentity = std::pair<dev_t, ino_t>;

    UnixListener(EventLoop& loop, std::string path, FileDescriptor socket, ClientHandler on_client);

    std::optional<FileIdentity> file_at_path() const;

    std::string path_;
    std::optional<FileIdentity> own_file_;
    Acceptor acceptor_;
};

}  // namespace twinpath::tools
