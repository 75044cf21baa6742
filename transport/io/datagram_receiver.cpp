#include "transport/io/datagram_receiver.hpp"

#include <netinet/in.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cstring>

#include "transport/io/event_loop.hpp"

namespace twinpath {
namespace {

// More than a window of RoCE, so that one pass sees all that a peer has sent.
constexpr size_t kBytesPerPass = 576 * kKiB;
constexpr size_t kSizesInAverage = 8;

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

uint16_t DatagramReceiver::buffers_to_offer() const {
    static_assert(kBytesPerPass >= 2 * kLongestDatagram);
    return static_cast<uint16_t>(std::min<size_t>(kBytesPerPass / (usual_size_ + 1), kBufferCount));
}

void DatagramReceiver::deliver(msghdr message, ConstBytes data) {
    usual_size_ = (usual_size_ * (kSizesInAverage - 1) + data.size()) / kSizesInAverage;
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
