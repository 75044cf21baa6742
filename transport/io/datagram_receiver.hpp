#pragma once

#include <sys/socket.h>

#include <functional>
#include <memory>

#include "transport/io/address.hpp"
#include "transport/io/event_loop_interface.hpp"
#include "transport/io/units.hpp"

namespace twinpath {

// Datagrams from one source that the kernel has joined end to end (GRO). All have the same size,
// except that the last may be shorter.
struct ReceivedDatagrams {
    Endpoint source;
    ConstBytes bytes;
    size_t segment_size = 0;
    bool truncated = false;
    uint8_t traffic_class = 0;  // if the socket has asked for it
};

// Keeps receiving from a UDP socket, many datagrams to a system call.
class DatagramReceiver : Pinned {
public:
    // The bytes are valid only during the call, which must not destroy the receiver.
    using Handler = std::function<void(const ReceivedDatagrams&)>;

    static Result<std::unique_ptr<DatagramReceiver>> create(EventLoop& loop, int socket,
                                                            const Handler& handler);
    virtual ~DatagramReceiver() = default;

protected:
    static constexpr size_t kLongestDatagram = 64 * kKiB;
    // For the segment size and the traffic class.
    static constexpr size_t kControlSize = 2 * CMSG_SPACE(sizeof(int));
    // When all are taken, datagrams wait in the socket for the next pass of the loop.
    static constexpr uint16_t kBufferCount = 32;
    // Keeps an error that persists from turning into a busy loop.
    static constexpr Duration kPauseAfterError = 10ms;

    explicit DatagramReceiver(Handler handler) : handler_(std::move(handler)) {}

    // `message` is as recvmsg() leaves it.
    void deliver(msghdr message, ConstBytes data);
    // Few while they come back full, so that a pass of the loop stays within the CPU's cache.
    uint16_t buffers_to_offer() const;

private:
    Handler handler_;
    size_t usual_size_ = 0;  // a moving average
};

// By one multishot receive, over a ring of buffers. Only the ring's one page is locked memory.
Result<std::unique_ptr<DatagramReceiver>> receive_by_io_uring(
    EventLoop& loop, int socket, const DatagramReceiver::Handler& handler);
// By recvmmsg(), whenever the socket is readable.
Result<std::unique_ptr<DatagramReceiver>> receive_by_polling(
    EventLoop& loop, int socket, const DatagramReceiver::Handler& handler);

}  // namespace twinpath
