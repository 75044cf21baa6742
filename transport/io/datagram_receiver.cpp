#include "transport/io/datagram_receiver.hpp"

#include <netinet/in.h>
#include <netinet/udp.h>

#include <cstring>

#include "transport/io/event_loop.hpp"

namespace twinpath {
namespace {

template <typename Value>
Value value_in(const cmsghdr& option) {
    Value value{};
    std::memcpy(&value, CMSG_DATA(&option), sizeof(value));
    return value;
}

}  // namespace

Result<std::unique_ptr<DatagramReceiver>> DatagramReceiver::create(EventLoop& loop, int socket,
                                                                   const Handler& handler) {
    if (SystemLoop::of(loop).backend().kind() == IoBackendKind::io_uring) {
        // It fails if there is no room under the limit on locked memory.
        if (auto receiver = receive_by_io_uring(loop, socket, handler)) {
            return receiver;
        }
    }
    return receive_by_polling(loop, socket, handler);
}

void DatagramReceiver::deliver(msghdr message, ConstBytes data) const {
    ReceivedDatagrams received{
        .source = Endpoint::from_socket_address(static_cast<const sockaddr*>(message.msg_name)),
        .bytes = data,
        .segment_size = data.size(),
        .truncated = (message.msg_flags & MSG_TRUNC) != 0};
    for (cmsghdr* option = CMSG_FIRSTHDR(&message); option != nullptr;
         option = CMSG_NXTHDR(&message, option)) {
        if (option->cmsg_level == IPPROTO_UDP && option->cmsg_type == UDP_GRO) {
            const auto size = value_in<int>(*option);
            received.segment_size = size > 0 ? size : data.size();
        } else if (option->cmsg_level == IPPROTO_IP && option->cmsg_type == IP_TOS) {
            received.traffic_class = value_in<uint8_t>(*option);
        } else if (option->cmsg_level == IPPROTO_IPV6 && option->cmsg_type == IPV6_TCLASS) {
            received.traffic_class = static_cast<uint8_t>(value_in<int>(*option));
        }
    }
    handler_(received);
}

}  // namespace twinpath
