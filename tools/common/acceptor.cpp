#include "tools/common/acceptor.hpp"

#include <poll.h>
#include <sys/socket.h>

namespace twinpath::tools {
namespace {

constexpr Duration kAcceptRetryDelay = 100ms;

}  // namespace

Acceptor::Acceptor(EventLoop& loop, FileDescriptor socket, ClientHandler on_client)
    : socket_(std::move(socket)),
      on_client_(std::move(on_client)),
      retry_(loop, [this] { await_client(); }),
      poll_(loop, [this](int) { accept_client(); }) {
    await_client();
}

FileDescriptor Acceptor::release() {
    retry_.cancel();
    poll_.cancel();
    return std::move(socket_);
}

void Acceptor::await_client() {
    poll_.start(io::Poll{socket_.get(), POLLIN});
}

void Acceptor::accept_client() {
    FileDescriptor client(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!client && errno != EAGAIN) {
        // Out of descriptors or memory. The client stays queued, so polling now would spin.
        retry_.arm_after(kAcceptRetryDelay);
        return;
    }
    await_client();
    if (client) {
        on_client_(std::move(client));
    }
}

}  // namespace twinpath::tools
