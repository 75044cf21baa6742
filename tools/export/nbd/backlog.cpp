#include "tools/export/nbd/backlog.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>

namespace twinpath::exports::nbd {
namespace {

// More than fit the connection's input and a socket of the default size.
constexpr size_t kMaxQueuedRequests = 20'000;

}  // namespace

std::vector<std::byte> peek_backlog(int socket, ConstBytes received) {
    int waiting = 0;
    ioctl(socket, FIONREAD, &waiting);
    std::vector<std::byte> backlog(received.size() + waiting);
    const Bytes room = Bytes(backlog).subspan(copy_bytes(received, backlog));
    const ssize_t seen = recv(socket, room.data(), room.size(), MSG_PEEK | MSG_DONTWAIT);
    backlog.resize(received.size() + std::max<ssize_t>(seen, 0));
    return backlog;
}

std::optional<std::vector<QueuedRequest>> requests_before_disconnect(Bytes backlog) {
    std::vector<QueuedRequest> requests;
    while (const std::optional<RequestHeader> header = load<RequestHeader>(backlog)) {
        const CommandType type{header->type.get()};
        const size_t size = type == CommandType::write ? header->length.get() : 0;
        backlog = backlog.subspan(sizeof(RequestHeader));
        if (header->magic.get() != kRequestMagic || size > backlog.size() ||
            requests.size() > kMaxQueuedRequests) {
            break;
        }
        if (type == CommandType::disconnect) {
            return requests;
        }
        requests.push_back({*header, backlog.first(size)});
        backlog = backlog.subspan(size);
    }
    return std::nullopt;
}

}  // namespace twinpath::exports::nbd
