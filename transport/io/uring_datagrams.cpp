#include <netinet/in.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "transport/io/datagram_receiver.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/page_buffer.hpp"
#include "transport/io/uring_backend.hpp"

namespace twinpath {
namespace {

class UringReceiver final : public DatagramReceiver {
public:
    UringReceiver(EventLoop& loop, int socket, Handler handler)
        : DatagramReceiver(std::move(handler)),
          ring_(static_cast<UringBackend&>(SystemLoop::of(loop).backend()).ring()),
          socket_(socket),
          restart_(loop, [this] { receive(); }),
          receive_(loop, [this](int result) { on_result(result); }) {}

    ~UringReceiver() override {
        receive_.cancel();
        if (group_) {
            io_uring_unregister_buf_ring(&ring_, *group_);
        }
    }

    Result<void> start() {
        TWINPATH_ASSIGN(lent_, PageBuffer::allocate(kBufferCount * sizeof(io_uring_buf)));
        TWINPATH_ASSIGN(buffers_, PageBuffer::allocate(kBufferCount * kBufferSize));
        TWINPATH_ASSIGN(group_, register_first_free_group());
        for (uint16_t id = 0; id < kBufferCount; ++id) {
            spare_.push_back(id);
        }
        lend_spares();
        receive();
        return {};
    }

private:
    // A buffer holds io_uring's header, the source, the options, and then the data, which these
    // sizes put on a cache line.
    static constexpr size_t kDataOffset = 128;
    static constexpr size_t kNameSize = kDataOffset - sizeof(io_uring_recvmsg_out) - kControlSize;
    static_assert(kNameSize >= sizeof(sockaddr_in6));
    static constexpr size_t kBufferSize = kDataOffset + kLongestDatagram;

    Result<uint16_t> register_first_free_group() {
        io_uring_buf_reg group{.ring_addr = reinterpret_cast<uintptr_t>(lent_.bytes().data()),
                               .ring_entries = kBufferCount};
        int result = io_uring_register_buf_ring(&ring_, &group, 0);
        while (result == -EEXIST && group.bgid < UINT16_MAX) {
            ++group.bgid;
            result = io_uring_register_buf_ring(&ring_, &group, 0);
        }
        if (result < 0) {
            return system_error(-result, "cannot register receive buffers with io_uring");
        }
        return group.bgid;
    }

    Bytes buffer(uint16_t id) const {
        return buffers_.bytes().subspan(id * kBufferSize, kBufferSize);
    }

    void lend(uint16_t id) {
        auto* lent = reinterpret_cast<io_uring_buf_ring*>(lent_.bytes().data());
        io_uring_buf_ring_add(lent, buffer(id).data(), kBufferSize, id,
                              io_uring_buf_ring_mask(kBufferCount), 0);
        io_uring_buf_ring_advance(lent, 1);
    }

    void lend_spares() {
        for (; kBufferCount - spare_.size() < buffers_to_offer(); spare_.pop_back()) {
            lend(spare_.back());
        }
    }

    void receive() { receive_.start(io::ReceiveMessages{socket_, &layout_, group_.value_or(0)}); }

    void on_result(int result) {
        if (const std::optional<uint16_t> id = receive_.filled_buffer()) {
            if (result >= static_cast<int>(kDataOffset)) {
                unpack(buffer(*id).first(result));
            }
            spare_.push_back(*id);
            lend_spares();
        }
        if (receive_.pending()) {
            return;
        }
        if (result >= 0 || result == -ENOBUFS) {
            receive();
        } else {
            restart_.arm_after(kPauseAfterError);
        }
    }

    void unpack(Bytes filled) {
        io_uring_recvmsg_out header{};
        std::memcpy(&header, filled.data(), sizeof(header));
        deliver({.msg_name = &filled[sizeof(header)],
                 .msg_control = &filled[sizeof(header) + kNameSize],
                 .msg_controllen = std::min<size_t>(header.controllen, kControlSize),
                 .msg_flags = static_cast<int>(header.flags)},
                filled.subspan(kDataOffset));
    }

    io_uring& ring_;
    int socket_;
    PageBuffer lent_;
    PageBuffer buffers_;
    std::vector<uint16_t> spare_;  // neither lent nor filled
    std::optional<uint16_t> group_;
    msghdr layout_{.msg_namelen = kNameSize, .msg_controllen = kControlSize};
    Timer restart_;
    IoOperation receive_;
};

}  // namespace

Result<std::unique_ptr<DatagramReceiver>> receive_by_io_uring(
    EventLoop& loop, int socket, const DatagramReceiver::Handler& handler) {
    auto receiver = std::make_unique<UringReceiver>(loop, socket, handler);
    TWINPATH_TRY(receiver->start());
    return receiver;
}

}  // namespace twinpath
