#include "transport/io/event_loop.hpp"

#include <sched.h>

#include <algorithm>
#include <utility>

namespace twinpath {
namespace {

// A loop polls for the longer time while that is enough to find the next piece of work.
constexpr Duration kShortPoll = 50us;
constexpr Duration kLongPoll = 300us;
// How long to poll without offering the core, while nobody else seems to want it.
constexpr Duration kLongestSpin = 5us;
// An offer that takes this long was taken up.
constexpr Duration kShortestTurn = 3us;
// Whoever took it up will likely be back within this time.
constexpr Duration kSharingPeriod = 1ms;
// Offers that often take this long go to a task that uses whole time slices. A sleeper gets the
// core back from such a task when it is woken, but one that yields has to wait its turn.
constexpr Duration kLongTurn = 1ms;
constexpr unsigned kYieldsBetweenChanceLongTurns = 16;
constexpr Duration kRestFromPolling = 200ms;

}  // namespace

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
    Result<std::unique_ptr<IoBackend>> backend = IoBackend::open();
    TWINPATH_TRY(backend);
    return std::make_unique<SystemLoop>(*std::move(backend));
}

void EventLoop::run_for(Duration duration) {
    run_until([] { return false; }, duration);
}

SystemLoop::SystemLoop(std::unique_ptr<IoBackend> backend)
    : backend_(std::move(backend)), poll_time_(kShortPoll) {
    read_clock();
}

void SystemLoop::run_until(const std::function<bool()>& done) {
    while (!done()) {
        if (has_work() || poll_for_work()) {
            backend_->exchange();
        } else {
            sleep();
        }
        handle_work();
    }
    backend_->submit();
}

void SystemLoop::run_once() {
    backend_->exchange();
    handle_work();
    backend_->submit();
}

bool SystemLoop::run_until(const std::function<bool()>& done, Duration limit) {
    read_clock();
    Timer deadline(*this, [] {});
    deadline.arm_after(limit);
    run_until([&] { return done() || !deadline.armed(); });
    return done();
}

void SystemLoop::read_clock() {
    set_now(Instant(std::chrono::steady_clock::now().time_since_epoch()));
}

bool SystemLoop::has_work() {
    return has_deferred_work() || backend_->has_results() ||
           std::ranges::any_of(pollers_, &Poller::has_work);
}

// Being put to sleep and woken takes longer than a round trip, so a busy loop stays awake.
bool SystemLoop::poll_for_work() {
    const Instant end = last_work_ + poll_time_;
    if (now() >= end || now() < no_polling_until_) {
        return false;
    }
    if (backend_->peek()) {
        return true;
    }
    backend_->submit();
    const Instant next_timer = next_deadline().value_or(Instant::max());
    for (read_clock(); now() < end; read_clock()) {
        if (has_work() || backend_->peek() || now() >= next_timer) {
            return true;
        }
        if (now() < core_is_shared_until_ || now() - last_yield_ >= kLongestSpin) {
            yield();
        }
    }
    return false;
}

// The peer that we wait for may be waiting for this core.
void SystemLoop::yield() {
    const Instant before = now();
    sched_yield();
    read_clock();
    last_yield_ = now();
    if (now() - before >= kShortestTurn) {
        core_is_shared_until_ = now() + kSharingPeriod;
    }
    ++yields_since_long_turn_;
    if (now() - before >= kLongTurn &&
        std::exchange(yields_since_long_turn_, 0) < kYieldsBetweenChanceLongTurns) {
        no_polling_until_ = now() + kRestFromPolling;
    }
}

void SystemLoop::sleep() {
    for (Poller& poller : pollers_) {
        poller.set_sleeping(true);
    }
    const std::optional<Instant> deadline = next_deadline();
    if (has_work()) {
        backend_->exchange();
    } else if (!deadline) {
        backend_->wait(std::nullopt);
    } else {
        read_clock();
        backend_->wait(std::max(*deadline - now(), Duration::zero()));
    }
    for (Poller& poller : pollers_) {
        poller.set_sleeping(false);
    }
}

void SystemLoop::handle_work() {
    read_clock();
    // After a stall, what peers sent meanwhile must be seen before any deadline is judged.
    bool worked = backend_->deliver_results();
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
        note_work();
    }
}

void SystemLoop::note_work() {
    const Duration pause = now() - last_work_;
    if (pause > kShortPoll) {
        poll_time_ = pause <= kLongPoll ? kLongPoll : kShortPoll;
    }
    read_clock();
    last_work_ = now();
}

}  // namespace twinpath
