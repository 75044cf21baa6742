#include "hca_emu/link/datagram_receiver.hpp"

#include <netinet/in.h>
#include <netinet/udp.h>

#include <cerrno>

namespace twinpath::emu {
namespace {

// A buffer holds io_uring's header, the source, the segment size, and then the data, which these
// sizes put on a cache line.
constexpr size_t kDataOffset = 128;
constexpr size_t kControlSize = CMSG_SPACE(sizeof(int));
constexpr size_t kNameSize = kDataOffset - sizeof(io_uring_recvmsg_out) - kControlSize;
static_assert(kNameSize >= sizeof(sockaddr_in6));

constexpr size_t kBufferSize = kDataOffset + 64 * kKiB;
// When all are taken, datagrams wait in the socket for the next pass of the loop.
constexpr uint16_t kBufferCount = 32;

// Keeps an error that persists from turning into a busy loop.
constexpr Duration kPauseAfterError = 10ms;

// Returns the first buffer group that was free on this loop.
Result<uint16_t> register_ring(EventLoop& loop, Bytes ring) {
    io_uring_buf_reg registration{.ring_addr = reinterpret_cast<uintptr_t>(ring.data()),
                                  .ring_entries = kBufferCount};
    int result = io_uring_register_buf_ring(&UringLoop::of(loop).ring(), &registration, 0);
    while (result == -EEXIST && registration.bgid < UINT16_MAX) {
        ++registration.bgid;
        result = io_uring_register_buf_ring(&UringLoop::of(loop).ring(), &registration, 0);
    }
    if (result < 0) {
        return system_error(-result, "cannot register receive buffers with io_uring",
                            "Twinpath needs Linux 6.1 or later, and room under 'ulimit -l'");
    }
    return registration.bgid;
}

std::optional<size_t> joined_segment_size(ConstBytes control) {
    if (control.size() < CMSG_LEN(sizeof(int))) {
        return std::nullopt;
    }
    cmsghdr header{};
    int size = 0;
    std::memcpy(&header, control.data(), sizeof(header));
    std::memcpy(&size, &control[CMSG_LEN(0)], sizeof(size));
    if (header.cmsg_level != IPPROTO_UDP || header.cmsg_type != UDP_GRO || size <= 0) {
        return std::nullopt;
    }
    return size;
}

}  // namespace

Result<std::unique_ptr<DatagramReceiver>> DatagramReceiver::create(EventLoop& loop, int socket,
                                                                   Handler handler) {
    Result<PageBuffer> ring = PageBuffer::allocate(kBufferCount * sizeof(io_uring_buf));
    TWINPATH_TRY(ring);
    Result<PageBuffer> buffers = PageBuffer::allocate(kBufferCount * kBufferSize);
    TWINPATH_TRY(buffers);
    const Result<uint16_t> group = register_ring(loop, ring->bytes());
    TWINPATH_TRY(group);
    return std::unique_ptr<DatagramReceiver>(new DatagramReceiver(
        loop, socket, std::move(handler), *std::move(ring), *std::move(buffers), *group));
}

DatagramReceiver::DatagramReceiver(EventLoop& loop, int socket, Handler handler, PageBuffer ring,
                                   PageBuffer buffers, uint16_t group)
    : loop_(loop),
      socket_(socket),
      handler_(std::move(handler)),
      ring_(std::move(ring)),
      buffers_(std::move(buffers)),
      group_(group),
      layout_{.msg_namelen = kNameSize, .msg_controllen = kControlSize},
      restart_(loop, [this] { start(); }),
      receive_(loop, [this](int result, uint32_t flags) { on_completion(result, flags); }) {
    for (uint16_t id = 0; id < kBufferCount; ++id) {
        lend(id);
    }
    start();
}

DatagramReceiver::~DatagramReceiver() {
    receive_.cancel();
    io_uring_unregister_buf_ring(&UringLoop::of(loop_).ring(), group_);
}

Bytes DatagramReceiver::buffer(uint16_t id) const {
    return buffers_.bytes().subspan(id * kBufferSize, kBufferSize);
}

void DatagramReceiver::lend(uint16_t id) {
    auto* ring = reinterpret_cast<io_uring_buf_ring*>(ring_.bytes().data());
    io_uring_buf_ring_add(ring, buffer(id).data(), kBufferSize, id,
                          io_uring_buf_ring_mask(kBufferCount), 0);
    io_uring_buf_ring_advance(ring, 1);
}

void DatagramReceiver::start() {
    receive_.start([this](io_uring_sqe* sqe) {
        io_uring_prep_recvmsg_multishot(sqe, socket_, &layout_, 0);
        sqe->flags |= IOSQE_BUFFER_SELECT;
        sqe->buf_group = group_;
    });
}

void DatagramReceiver::on_completion(int result, uint32_t flags) {
    if ((flags & IORING_CQE_F_BUFFER) != 0) {
        const auto id = static_cast<uint16_t>(flags >> IORING_CQE_BUFFER_SHIFT);
        if (result >= static_cast<int>(kDataOffset)) {
            deliver(buffer(id).first(result));
        }
        lend(id);
    }
    if (receive_.pending()) {
        return;
    }
    if (result >= 0 || result == -ENOBUFS) {
        start();
    } else {
        restart_.arm_after(kPauseAfterError);
    }
}

void DatagramReceiver::deliver(Bytes filled) {
    io_uring_recvmsg_out header{};
    std::memcpy(&header, filled.data(), sizeof(header));
    const auto* name = reinterpret_cast<const sockaddr*>(&filled[sizeof(header)]);
    const ConstBytes control = filled.subspan(sizeof(header) + kNameSize,
                                              std::min<size_t>(header.controllen, kControlSize));
    const ConstBytes data = filled.subspan(kDataOffset);
    handler_({.source = Endpoint::from_socket_address(name),
              .bytes = data,
              .segment_size = joined_segment_size(control).value_or(data.size()),
              .truncated = (header.flags & MSG_TRUNC) != 0});
}

}  // namespace twinpath::emu
