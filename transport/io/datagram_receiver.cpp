#include "transport/io/datagram_receiver.hpp"

#include <netinet/in.h>
#include <netinet/udp.h>

#include <cstring>

#include "transport/io/event_loop.hpp"

namespace twinpath {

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
            int size = 0;
            std::memcpy(&size, CMSG_DATA(option), sizeof(size));
            received.segment_size = size > 0 ? size : data.size();
        }
    }
    handler_(received);
}

}  // namespace twinpath
