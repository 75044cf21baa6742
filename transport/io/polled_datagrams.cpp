#include <netinet/in.h>

#include <cerrno>

#include "transport/io/datagram_receiver.hpp"
#include "transport/io/io_operation.hpp"
#include "transport/io/page_buffer.hpp"

namespace twinpath {
namespace {

class PolledReceiver final : public DatagramReceiver {
public:
    PolledReceiver(EventLoop& loop, int socket, Handler handler)
        : DatagramReceiver(std::move(handler)),
          socket_(socket),
          restart_(loop, [this] { watch(); }),
          poll_(loop, [this](int) { receive(); }) {}

    Result<void> start() {
        TWINPATH_ASSIGN(buffers_, PageBuffer::allocate(kBufferCount * kLongestDatagram));
        for (size_t index = 0; index < kBufferCount; ++index) {
            prepare(index);
        }
        watch();
        return {};
    }

private:
    // What a message points to.
    struct Parts {
        sockaddr_in6 name;
        iovec data;
        alignas(cmsghdr) std::array<std::byte, kControlSize> control;
    };

    Bytes buffer(size_t index) const {
        return buffers_.bytes().subspan(index * kLongestDatagram, kLongestDatagram);
    }

    void prepare(size_t index) {
        Parts& parts = parts_[index];
        parts.data = {buffer(index).data(), kLongestDatagram};
        messages_[index].msg_hdr = {.msg_name = &parts.name,
                                    .msg_namelen = sizeof(parts.name),
                                    .msg_iov = &parts.data,
                                    .msg_iovlen = 1,
                                    .msg_control = parts.control.data(),
                                    .msg_controllen = parts.control.size()};
    }

    void watch() { poll_.start(io::Poll{socket_, POLLIN}); }

    void receive() {
        const int count =
            recvmmsg(socket_, messages_.data(), buffers_to_offer(), MSG_DONTWAIT, nullptr);
        if (count < 0 && errno != EAGAIN) {
            restart_.arm_after(kPauseAfterError);
            return;
        }
        for (int index = 0; index < count; ++index) {
            deliver(messages_[index].msg_hdr, buffer(index).first(messages_[index].msg_len));
            prepare(index);
        }
        watch();
    }

    int socket_;
    PageBuffer buffers_;
    std::array<Parts, kBufferCount> parts_{};
    std::array<mmsghdr, kBufferCount> messages_{};
    Timer restart_;
    IoOperation poll_;
};

}  // namespace

Result<std::unique_ptr<DatagramReceiver>> receive_by_polling(
    EventLoop& loop, int socket, const DatagramReceiver::Handler& handler) {
    auto receiver = std::make_unique<PolledReceiver>(loop, socket, handler);
    TWINPATH_TRY(receiver->start());
    return receiver;
}

}  // namespace twinpath
