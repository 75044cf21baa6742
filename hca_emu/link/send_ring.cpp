#include "hca_emu/link/send_ring.hpp"

namespace twinpath::emu {

Result<std::unique_ptr<SendRing>> SendRing::create() {
    std::unique_ptr<SendRing> ring(new SendRing);
    const int result = io_uring_queue_init(
        kMaxMessages, &ring->ring_,
        IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
    if (result < 0) {
        return system_error(-result, "cannot create an io_uring for sending",
                            "raise the limits on open files and locked memory");
    }
    ring->is_open_ = true;
    return ring;
}

SendRing::~SendRing() {
    if (is_open_) {
        io_uring_queue_exit(&ring_);
    }
}

SendRing::Progress SendRing::send(int socket, std::span<const msghdr> messages) {
    assert(messages.size() <= kMaxMessages);
    for (size_t index = 0; index < messages.size(); ++index) {
        io_uring_sqe* sqe = io_uring_get_sqe(&ring_);
        io_uring_prep_sendmsg(sqe, socket, &messages[index], MSG_DONTWAIT);
        io_uring_sqe_set_flags(sqe, index + 1 < messages.size() ? IOSQE_IO_LINK : 0);
        io_uring_sqe_set_data64(sqe, index);
    }
    // Only a signal or a lack of kernel memory makes this take more than one call.
    const auto count = static_cast<unsigned>(messages.size());
    while (io_uring_cq_ready(&ring_) < count) {
        io_uring_submit_and_wait(&ring_, count);
    }

    Progress progress{.sent = messages.size()};
    io_uring_cqe* cqe = nullptr;
    unsigned head = 0;
    io_uring_for_each_cqe(&ring_, head, cqe) {
        if (cqe->res < 0 && cqe->user_data < progress.sent) {
            progress = {cqe->user_data, -cqe->res};
        }
    }
    io_uring_cq_advance(&ring_, count);
    return progress;
}

}  // namespace twinpath::emu
