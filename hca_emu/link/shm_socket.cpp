#include "hca_emu/link/shm_socket.hpp"

#include <fmt/core.h>

#include "hca_emu/link/shm_link.hpp"

namespace twinpath::emu::shm {
namespace {

constexpr int kBacklog = 256;

struct OfferMessage {
    // Changes whenever the layout of a ring does.
    static constexpr uint64_t kFormat = 0x5477'696e'7368'6d01;

    uint64_t format = kFormat;
    IpAddress source;
};

// An offer, with room for exactly one descriptor. The kernel closes any more.
struct OfferEnvelope {
    OfferMessage message;
    iovec data{&message, sizeof(message)};
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{.msg_iov = &data,
                  .msg_iovlen = 1,
                  .msg_control = control.data(),
                  .msg_controllen = CMSG_LEN(sizeof(int))};
};

SocketAddress socket_name_of(const IpAddress& address) {
    return SocketAddress::of_unix_socket('\0' + shm_link_name(address));
}

FileDescriptor open_stream_socket() {
    return FileDescriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

}  // namespace

Result<FileDescriptor> listen_as(const IpAddress& address) {
    FileDescriptor listener = open_stream_socket();
    const SocketAddress name = socket_name_of(address);
    if (listener && bind(listener.get(), name.get(), name.length) == 0 &&
        listen(listener.get(), kBacklog) == 0) {
        return listener;
    }
    if (errno == EADDRINUSE) {
        return Error{Errc::in_use, fmt::format("the address {} is in use on the shm link; give "
                                               "each HCA an address of its own",
                                               address.to_string())};
    }
    return system_error(errno, "cannot listen on a Unix socket", "raise the limit on open files");
}

FileDescriptor connect_to(const IpAddress& address) {
    FileDescriptor connection = open_stream_socket();
    const SocketAddress name = socket_name_of(address);
    if (!connection || connect(connection.get(), name.get(), name.length) != 0 ||
        !is_same_user(connection)) {
        return {};
    }
    return connection;
}

bool is_same_user(const FileDescriptor& connection) {
    ucred peer{};
    socklen_t length = sizeof(peer);
    return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

bool send_offer(const FileDescriptor& connection, const IpAddress& source,
                const FileDescriptor& file) {
    OfferEnvelope envelope{.message = {.source = source}};
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    const int descriptor = file.get();
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(descriptor));
    return sendmsg(connection.get(), &envelope.header, MSG_NOSIGNAL) == sizeof(OfferMessage);
}

std::optional<RingOffer> receive_offer(const FileDescriptor& connection) {
    OfferEnvelope envelope;
    const ssize_t size = recvmsg(connection.get(), &envelope.header, MSG_CMSG_CLOEXEC);
    const cmsghdr* rights = size > 0 ? CMSG_FIRSTHDR(&envelope.header) : nullptr;
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS ||
        rights->cmsg_len != CMSG_LEN(sizeof(int))) {
        return std::nullopt;
    }
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
    FileDescriptor file(descriptor);
    if (size != sizeof(OfferMessage) || envelope.message.format != OfferMessage::kFormat) {
        return std::nullopt;
    }
    return RingOffer{envelope.message.source, std::move(file)};
}

void wake_peer(const FileDescriptor& connection) {
    // If there is no room, it has wake-ups enough.
    const char any = 0;
    send(connection.get(), &any, sizeof(any), MSG_NOSIGNAL);
}

bool take_wake_ups(const FileDescriptor& connection) {
    std::array<char, 256> ignored{};
    const ssize_t size = recv(connection.get(), ignored.data(), ignored.size(), 0);
    return size > 0 || (size < 0 && errno == EAGAIN);
}

}  // namespace twinpath::emu::shm
