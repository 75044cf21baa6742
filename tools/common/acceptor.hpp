#pragma once

#include "transport/io/event_loop.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::tools {

// Accepts the clients of a listening, non-blocking socket.
class Acceptor : Pinned {
public:
    // Gets a non-blocking socket. It may destroy the acceptor.
    using ClientHandler = std::function<void(FileDescriptor client)>;

    Acceptor(EventLoop& loop, FileDescriptor socket, ClientHandler on_client);

    // Stops accepting. Clients then wait in the socket's backlog.
    FileDescriptor release();

private:
    void await_client();
    void accept_client();

    FileDescriptor socket_;
    ClientHandler on_client_;
    Timer retry_;
    IoOperation poll_;
};

}  // namespace twinpath::tools
