#include "tools/preload/shared_loop.hpp"

#include <poll.h>

#include <thread>

#include "transport/io/blocked_signals.hpp"

namespace twinpath::preload {
namespace {

constexpr Duration kShortestNap = 50us;
constexpr Duration kLongestNap = 1ms;
// Fewer are a program that drains a CQ, not one that waits for it.
constexpr unsigned kEmptyPollsOfWaiter = 2;
// Enough for a round trip between two queue pairs of this process.
constexpr int kPassesToCatchUp = 4;
constexpr Duration kExitRetryPause = 1ms;

}  // namespace

SharedLoop::Turn::Turn(SharedLoop& shared, Purpose purpose) : shared_(shared), purpose_(purpose) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
    shared.lock(purpose);
    if (purpose == Purpose::other || purpose == Purpose::post_send) {
        shared.loop_.read_clock();
    }
    if (purpose == Purpose::other && std::exchange(shared.sends_in_burst_, 0) > 0) {
        shared.catch_up();
    }
}

SharedLoop::Turn::~Turn() {
    shared_.end_turn(purpose_);
    const bool waits = purpose_ == Purpose::poll && shared_.empty_polls_ >= kEmptyPollsOfWaiter;
    shared_.mutex_.unlock();
    // Unlike hardware, the peer that it waits for may need this core.
    if (waits) {
        sched_yield();
    }
    pthread_setcancelstate(cancel_state_, nullptr);
}

// Only epoll will do: an io_uring belongs to the thread that made it.
Result<SharedLoop*> SharedLoop::start() {
    Result<std::unique_ptr<EpollBackend>> backend = EpollBackend::open();
    Result<Doorbell> doorbell = Doorbell::create();
    TWINPATH_TRY(backend);
    TWINPATH_TRY(doorbell);
    std::unique_ptr<SharedLoop> shared(new SharedLoop(*std::move(backend), *std::move(doorbell)));
    try {
        const BlockedSignals blocked;
        std::thread thread(&SharedLoop::make_progress, shared.get());
        pthread_setname_np(thread.native_handle(), "twinpath-hca");
        thread.detach();
    } catch (const std::system_error& error) {
        return system_error(error.code().value(), "cannot start the HCA's thread",
                            "raise the limit on processes");
    }
    return shared.release();
}

SharedLoop::SharedLoop(std::unique_ptr<EpollBackend> backend, Doorbell doorbell)
    : loop_descriptor_(backend->descriptor()),
      loop_(std::move(backend)),
      doorbell_(std::move(doorbell)) {}

bool SharedLoop::becomes_free_within(Duration patience) {
    ++queueing_threads_;
    std::unique_lock lock(mutex_, std::try_to_lock);
    for (; !lock && patience > Duration::zero(); patience -= kExitRetryPause) {
        std::this_thread::sleep_for(kExitRetryPause);
        lock.try_lock();
    }
    --queueing_threads_;
    return lock.owns_lock();
}

// A mutex is not fair, and a thread that spins on a CQ would keep it from all others.
void SharedLoop::lock(Purpose purpose) {
    if (purpose == Purpose::poll) {
        if (queueing_threads_.load(std::memory_order_relaxed) > 0) {
            sched_yield();
        }
        mutex_.lock();
    } else if (!mutex_.try_lock()) {
        ++queueing_threads_;
        mutex_.lock();
        --queueing_threads_;
    }
}

// Hardware would have sent what was posted by now, and this call may stop the queue pair.
void SharedLoop::catch_up() {
    for (int pass = 0; pass < kPassesToCatchUp && (loop_.has_work() || loop_.backend().peek());
         ++pass) {
        loop_.run_once();
    }
}

void SharedLoop::end_turn(Purpose purpose) {
    const bool may_wait = purpose == Purpose::post_receive ||
                          (purpose == Purpose::post_send && ++sends_in_burst_ > 1);
    if (purpose == Purpose::post_send) {
        empty_polls_ = 0;
    }
    if (!may_wait && loop_.has_work()) {
        loop_.run_once();
    }
    loop_.backend().submit();
    if (nap_ == Duration::zero() && loop_.next_work() < thread_wakes_at_) {
        wake_thread();
    }
}

void SharedLoop::note_poll(bool has_found) {
    sends_in_burst_ = 0;
    has_polled_ = true;
    empty_polls_ = has_found ? 0 : std::min(empty_polls_ + 1, kEmptyPollsOfWaiter);
}

void SharedLoop::expect_no_polls() {
    empty_polls_ = 0;
    if (std::exchange(nap_, {}) > Duration::zero()) {
        wake_thread();
    }
}

void SharedLoop::wake_thread() {
    thread_wakes_at_ = Instant::min();
    doorbell_.ring();
}

void SharedLoop::wait_until(const std::function<bool()>& condition) {
    changed_.wait(mutex_, condition);
    loop_.read_clock();
}

void SharedLoop::make_progress() {
    for (;;) {
        lock(Purpose::other);
        loop_.run_once();
        // Were we to watch the sockets while the program polls, each packet would wake us in vain.
        const bool program_waits = std::exchange(has_polled_, false) && empty_polls_ > 0;
        nap_ = program_waits ? std::clamp(2 * nap_, kShortestNap, kLongestNap) : Duration::zero();
        const Instant until = thread_wakes_at_ =
            program_waits ? loop_.now() + nap_ : loop_.next_work();
        mutex_.unlock();
        sleep(!program_waits, until);
    }
}

void SharedLoop::sleep(bool watches_loop, Instant until) {
    std::array<pollfd, 2> watched{{{doorbell_.fd(), POLLIN}, {loop_descriptor_, POLLIN}}};
    const Instant now(std::chrono::steady_clock::now().time_since_epoch());
    const Duration time = std::max(until, now) - now;
    const timespec timeout{.tv_sec = time / 1s, .tv_nsec = (time % 1s).count()};
    ppoll(watched.data(), watches_loop ? 2 : 1, until == Instant::max() ? nullptr : &timeout,
          nullptr);
    if (watched.front().revents != 0) {
        doorbell_.silence();
    }
}

}  // namespace twinpath::preload
