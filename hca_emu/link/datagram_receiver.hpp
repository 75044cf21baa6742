#pragma once

#include <functional>
#include <memory>

#include "transport/io/address.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/page_buffer.hpp"

namespace twinpath::emu {

// Datagrams from one source that the kernel has joined end to end (GRO). All have the same size,
// except that the last may be shorter.
struct ReceivedDatagrams {
    Endpoint source;
    ConstBytes bytes;
    size_t segment_size = 0;
    bool truncated = false;
};

// Keeps one multishot receive running on a UDP socket, over a ring of buffers that it lends to the
// kernel. Only the ring's one page counts as locked memory.
class DatagramReceiver : Pinned {
public:
    // The bytes are valid only during the call, which must not destroy the receiver.
    using Handler = std::function<void(const ReceivedDatagrams&)>;

    static Result<std::unique_ptr<DatagramReceiver>> create(EventLoop& loop, int socket,
                                                            Handler handler);
    ~DatagramReceiver();

private:
    DatagramReceiver(EventLoop& loop, int socket, Handler handler, PageBuffer ring,
                     PageBuffer buffers, uint16_t group);

    Bytes buffer(uint16_t id) const;
    void lend(uint16_t id);
    void start();
    void on_completion(int result, uint32_t flags);
    void deliver(Bytes filled);

    EventLoop& loop_;
    int socket_;
    Handler handler_;
    PageBuffer ring_;
    PageBuffer buffers_;
    uint16_t group_;
    msghdr layout_;
    Timer restart_;
    IoOperation receive_;
};

}  // namespace twinpath::emu
