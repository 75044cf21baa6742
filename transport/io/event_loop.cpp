#include "transport/io/event_loop.hpp"

#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace twinpath {
namespace {

constexpr unsigned kSubmissionEntries = 1024;
constexpr unsigned kCompletionEntries = 4096;

// How long to poll without offering the core, while nobody else seems to want it.
constexpr Duration kLongestSpin = 5us;
// An offer that takes this long was taken up.
constexpr Duration kShortestTurn = 3us;
// Offers that often take this long go to a task that uses whole time slices. A sleeper gets the
// core back from such a task when it is woken, but one that yields has to wait its turn.
constexpr Duration kLongTurn = 1ms;
constexpr unsigned kYieldsBetweenChanceLongTurns = 16;
constexpr Duration kRestFromPolling = 200ms;

int open_ring(io_uring& ring, unsigned flags) {
    io_uring_params params{};
    params.flags = flags | IORING_SETUP_CQSIZE;
    params.cq_entries = kCompletionEntries;
    return io_uring_queue_init_params(kSubmissionEntries, &ring, &params);
}

bool is_last(uint32_t cqe_flags) {
    return (cqe_flags & IORING_CQE_F_MORE) == 0;
}

// Only a hint: the kernel may leave it set with nothing to collect, until the next completion.
bool kernel_has_completions(const io_uring& ring) {
    return (IO_URING_READ_ONCE(*ring.sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)) != 0;
}

}  // namespace

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
    Result<std::unique_ptr<UringLoop>> loop = UringLoop::open();
    TWINPATH_TRY(loop);
    return *std::move(loop);
}

void EventLoop::run_for(Duration duration) {
    run_until([] { return false; }, duration);
}

Result<std::unique_ptr<UringLoop>> UringLoop::open() {
    std::unique_ptr<UringLoop> loop(new UringLoop);
    // Completions are handled in batches when the loop asks for them, and never interrupt it.
    const int result =
        open_ring(loop->ring_, IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER |
                                   IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG);
    if (result < 0) {
        return system_error(-result, "cannot use io_uring",
                            "Twinpath needs Linux 6.1 or later with the sysctl "
                            "kernel.io_uring_disabled at 0, and a container must allow the "
                            "io_uring system calls");
    }
    loop->ring_open_ = true;
    loop->finished_.reserve(kCompletionEntries);
    loop->read_clock();
    return loop;
}

UringLoop::~UringLoop() {
    if (ring_open_) {
        io_uring_queue_exit(&ring_);
    }
}

void UringLoop::run_until(const std::function<bool()>& done) {
    while (!done()) {
        if (has_work() || poll_for_work()) {
            submit_and_collect();
        } else {
            sleep();
        }
        handle_work();
    }
    io_uring_submit(&ring_);
}

void UringLoop::run_once() {
    submit_and_collect();
    handle_work();
    io_uring_submit(&ring_);
}

bool UringLoop::run_until(const std::function<bool()>& done, Duration limit) {
    read_clock();
    Timer deadline(*this, [] {});
    deadline.arm_after(limit);
    run_until([&] { return done() || !deadline.armed(); });
    return done();
}

void UringLoop::read_clock() {
    set_now(Instant(std::chrono::steady_clock::now().time_since_epoch()));
}

// Makes no system call unless there is something to submit or to collect.
void UringLoop::submit_and_collect() {
    if (io_uring_sq_ready(&ring_) > 0 || kernel_has_completions(ring_)) {
        io_uring_submit_and_get_events(&ring_);
    }
}

bool UringLoop::has_work() {
    return has_deferred_work() || !finished_.empty() || io_uring_cq_ready(&ring_) > 0 ||
           std::ranges::any_of(pollers_, &Poller::has_work);
}

// Being put to sleep and woken takes longer than a round trip, so a busy loop stays awake.
bool UringLoop::poll_for_work() {
    const Instant end = last_work_ + poll_time_;
    if (now() >= end || now() < no_polling_until_) {
        return false;
    }
    if (kernel_has_completions(ring_)) {
        return true;
    }
    io_uring_submit(&ring_);
    const Instant next_timer = next_deadline().value_or(Instant::max());
    for (read_clock(); now() < end; read_clock()) {
        if (has_work() || kernel_has_completions(ring_) || now() >= next_timer) {
            return true;
        }
        if (core_is_shared_ || now() - last_yield_ >= kLongestSpin) {
            yield();
        }
    }
    return false;
}

// The peer that we wait for may be waiting for this core.
void UringLoop::yield() {
    const Instant before = now();
    sched_yield();
    read_clock();
    last_yield_ = now();
    core_is_shared_ = now() - before >= kShortestTurn;
    ++yields_since_long_turn_;
    if (now() - before >= kLongTurn &&
        std::exchange(yields_since_long_turn_, 0) < kYieldsBetweenChanceLongTurns) {
        no_polling_until_ = now() + kRestFromPolling;
    }
}

void UringLoop::sleep() {
    for (Poller& poller : pollers_) {
        poller.set_sleeping(true);
    }
    const std::optional<Instant> deadline = next_deadline();
    if (has_work()) {
        submit_and_collect();
    } else if (!deadline) {
        io_uring_submit_and_wait(&ring_, 1);
    } else {
        read_clock();
        const Duration wait = std::max(*deadline - now(), Duration::zero());
        __kernel_timespec timeout{.tv_sec = wait / 1s, .tv_nsec = (wait % 1s).count()};
        io_uring_cqe* first = nullptr;
        io_uring_submit_and_wait_timeout(&ring_, &first, 1, &timeout, nullptr);
    }
    for (Poller& poller : pollers_) {
        poller.set_sleeping(false);
    }
}

void UringLoop::handle_work() {
    read_clock();
    reap();
    bool worked = !finished_.empty();
    // After a stall, what peers sent meanwhile must be seen before any deadline is judged.
    dispatch_finished();
    for (Poller& poller : pollers_) {
        if (poller.has_work()) {
            poller.poll();
            worked = true;
        }
    }
    worked |= run_deferred_work();
    if (fire_due_timers()) {
        run_deferred_work();
    }
    if (worked) {
        read_clock();
        last_work_ = now();
    }
}

void UringLoop::reap() {
    io_uring_cqe* cqe = nullptr;
    unsigned head = 0;
    unsigned count = 0;
    io_uring_for_each_cqe(&ring_, head, cqe) {
        ++count;
        auto* operation = static_cast<IoOperation*>(io_uring_cqe_get_data(cqe));
        if (operation == nullptr) {
            continue;
        }
        if (is_last(cqe->flags)) {
            --operation->in_kernel_;
        }
        finished_.push_back({operation, cqe->res, cqe->flags});
    }
    io_uring_cq_advance(&ring_, count);
}

void UringLoop::dispatch_finished() {
    // By index: a handler that cancels an operation reaps, and so appends to the list.
    size_t next = 0;
    while (next < finished_.size()) {
        const Finished finished = finished_[next++];
        if (finished.operation == nullptr) {
            continue;
        }
        if (is_last(finished.flags)) {
            --finished.operation->undelivered_;
        }
        finished.operation->handler_(finished.result, finished.flags);
    }
    finished_.clear();
}

io_uring_sqe* UringLoop::next_sqe() {
    io_uring_sqe* sqe = io_uring_get_sqe(&ring_);
    while (sqe == nullptr) {
        io_uring_submit(&ring_);
        reap();
        sqe = io_uring_get_sqe(&ring_);
    }
    return sqe;
}

void UringLoop::ask_to_cancel(IoOperation& operation) {
    if (operation.in_kernel_ > 0) {
        io_uring_sqe* sqe = next_sqe();
        io_uring_prep_cancel(sqe, &operation, IORING_ASYNC_CANCEL_ALL);
        io_uring_sqe_set_data(sqe, nullptr);
    }
}

void UringLoop::cancel_and_wait(IoOperation& operation) {
    ask_to_cancel(operation);
    while (operation.in_kernel_ > 0) {
        io_uring_submit_and_wait(&ring_, 1);
        reap();
    }
    for (Finished& finished : finished_) {
        if (finished.operation == &operation) {
            finished.operation = nullptr;
        }
    }
}

void IoOperation::interrupt() {
    loop_.ask_to_cancel(*this);
}

void IoOperation::cancel() {
    if (pending()) {
        loop_.cancel_and_wait(*this);
        undelivered_ = 0;
    }
}

}  // namespace twinpath
