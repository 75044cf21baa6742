#include "transport/io/uring_backend.hpp"

#include <sys/uio.h>

#include <cstring>

namespace twinpath {
namespace {

constexpr unsigned kSubmissionEntries = 1024;
constexpr unsigned kCompletionEntries = 4096;
// The default is four for each core, which one hung file would take from all the others.
constexpr unsigned kMaxKernelWorkers = 4096;

void fill_entry(io_uring_sqe* entry, const io::Request& request) {
    const io::ForEachKind fill{
        [&](const io::Poll& poll) { io_uring_prep_poll_add(entry, poll.fd, poll.events); },
        [&](const io::Receive& receive) {
            io_uring_prep_recv(entry, receive.socket, receive.buffer.data(), receive.buffer.size(),
                               0);
        },
        [&](const io::Send& send) {
            io_uring_prep_send(entry, send.socket, send.data.data(), send.data.size(),
                               MSG_NOSIGNAL);
        },
        [&](const io::ReceiveMessage& receive) {
            io_uring_prep_recvmsg(entry, receive.socket, receive.message, 0);
        },
        [&](const io::SendMessage& send) {
            io_uring_prep_sendmsg(entry, send.socket, send.message, MSG_NOSIGNAL);
        },
        [&](const io::Read& read) {
            io_uring_prep_read(entry, read.file, read.buffer.data(),
                               static_cast<unsigned>(read.buffer.size()), read.offset);
            io_uring_sqe_set_flags(entry, read.may_block ? IOSQE_ASYNC : 0);
        },
        [&](const io::Write& write) {
            io_uring_prep_write(entry, write.file, write.data.data(),
                                static_cast<unsigned>(write.data.size()), write.offset);
            entry->rw_flags = write.is_durable ? RWF_DSYNC : 0;
        },
        [&](const io::Fallocate& range) {
            io_uring_prep_fallocate(entry, range.file, range.mode, static_cast<off_t>(range.offset),
                                    static_cast<off_t>(range.length));
        },
        [&](const io::Fdatasync& sync) {
            io_uring_prep_fsync(entry, sync.file, IORING_FSYNC_DATASYNC);
        },
        [&](const io::DriverCommand& command) {
            io_uring_prep_rw(IORING_OP_URING_CMD, entry, command.device, nullptr, 0, 0);
            entry->cmd_op = command.code;
            std::memcpy(reinterpret_cast<std::byte*>(entry) + offsetof(io_uring_sqe, cmd),
                        command.arguments.data(), command.arguments.size());
        },
        [&](const io::ReceiveMessages& receive) {
            io_uring_prep_recvmsg_multishot(entry, receive.socket, receive.layout, 0);
            entry->flags |= IOSQE_BUFFER_SELECT;
            entry->buf_group = receive.buffer_group;
        }};
    std::visit(fill, request);
}

}  // namespace

Result<std::unique_ptr<UringBackend>> UringBackend::open() {
    std::unique_ptr<UringBackend> backend(new UringBackend);
    if (const int result = backend->set_up(); result < 0) {
        return system_error(-result, "cannot use io_uring");
    }
    return backend;
}

// Makes each of the three system calls, since a filter may refuse any one of them.
int UringBackend::set_up() {
    // Completions are handled in batches when the loop asks for them, and never interrupt it.
    io_uring_params params{.cq_entries = kCompletionEntries,
                           .flags = IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL |
                                    IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                                    IORING_SETUP_TASKRUN_FLAG};
    if (const int result = io_uring_queue_init_params(kSubmissionEntries, &ring_, &params);
        result < 0) {
        return result;
    }
    is_open_ = true;
    // A child's mapping would keep the ring, and every file that it refers to.
    io_uring_ring_dontfork(&ring_);
    std::array<unsigned, 2> workers_for_files_and_sockets{kMaxKernelWorkers, 0};
    const int result =
        io_uring_register_iowq_max_workers(&ring_, workers_for_files_and_sockets.data());
    return result < 0 ? result : io_uring_get_events(&ring_);
}

UringBackend::~UringBackend() {
    if (is_open_) {
        io_uring_queue_exit(&ring_);
    }
}

// Makes no system call unless there is something to submit or to collect.
void UringBackend::exchange() {
    if (io_uring_sq_ready(&ring_) > 0 || peek()) {
        io_uring_submit_and_get_events(&ring_);
    }
}

void UringBackend::wait(std::optional<Duration> limit) {
    if (!limit) {
        io_uring_submit_and_wait(&ring_, 1);
        return;
    }
    __kernel_timespec timeout{.tv_sec = *limit / 1s, .tv_nsec = (*limit % 1s).count()};
    io_uring_cqe* first = nullptr;
    io_uring_submit_and_wait_timeout(&ring_, &first, 1, &timeout, nullptr);
}

// Only a hint: the kernel may leave it set with nothing to collect, until the next completion.
bool UringBackend::peek() {
    const unsigned flags = IO_URING_READ_ONCE(*ring_.sq.kflags);
    return (flags & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)) != 0;
}

bool UringBackend::has_results() const {
    return IoBackend::has_results() || io_uring_cq_ready(&ring_) > 0;
}

bool UringBackend::deliver_results() {
    reap();
    return IoBackend::deliver_results();
}

void UringBackend::start(IoOperation& operation) {
    io_uring_sqe* entry = next_entry();
    fill_entry(entry, operation.request());
    io_uring_sqe_set_data(entry, &operation);
}

void UringBackend::interrupt(IoOperation& operation) {
    io_uring_sqe* entry = next_entry();
    io_uring_prep_cancel(entry, &operation, IORING_ASYNC_CANCEL_ALL);
    io_uring_sqe_set_data(entry, nullptr);
}

void UringBackend::withdraw(IoOperation& operation) {
    interrupt(operation);
    while (is_under_way(operation)) {
        io_uring_submit_and_wait(&ring_, 1);
        reap();
    }
}

io_uring_sqe* UringBackend::next_entry() {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    while (entry == nullptr) {
        io_uring_submit(&ring_);
        reap();
        entry = io_uring_get_sqe(&ring_);
    }
    return entry;
}

void UringBackend::reap() {
    io_uring_cqe* entry = nullptr;
    unsigned head = 0;
    unsigned count = 0;
    io_uring_for_each_cqe(&ring_, head, entry) {
        ++count;
        Completion completion{.operation = static_cast<IoOperation*>(io_uring_cqe_get_data(entry)),
                              .result = entry->res,
                              .is_last = (entry->flags & IORING_CQE_F_MORE) == 0};
        if ((entry->flags & IORING_CQE_F_BUFFER) != 0) {
            completion.filled_buffer = entry->flags >> IORING_CQE_BUFFER_SHIFT;
        }
        if (completion.operation != nullptr) {
            complete(completion);
        }
    }
    io_uring_cq_advance(&ring_, count);
}

}  // namespace twinpath
