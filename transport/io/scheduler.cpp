#include "transport/io/scheduler.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace twinpath {
namespace {

// Work that keeps scheduling itself must not starve timers and I/O.
constexpr int kMaxDeferredPerPass = 256;

}  // namespace

struct Scheduler::WorkQueues {
    IntrusiveList<Deferred> normal;
    IntrusiveList<Deferred> late;
};

Timer::Timer(Scheduler& scheduler, std::function<void()> on_expiry)
    : scheduler_(scheduler), on_expiry_(std::move(on_expiry)) {}

void Timer::arm_at(Instant deadline) {
    cancel();
    deadline_ = deadline;
    scheduler_.insert(*this);
}

void Timer::arm_after(Duration delay) {
    arm_at(scheduler_.now() + delay);
}

void Timer::arm_by(Instant deadline) {
    if (!armed() || deadline < deadline_) {
        arm_at(deadline);
    }
}

void Timer::cancel() {
    if (armed()) {
        scheduler_.remove(*this);
    }
}

Deferred::Deferred(Scheduler& scheduler, std::function<void()> work, Order order)
    : scheduler_(scheduler), work_(std::move(work)), order_(order) {}

void Deferred::schedule() {
    if (is_linked()) {
        return;
    }
    auto& queue = order_ == Order::normal ? scheduler_.work_->normal : scheduler_.work_->late;
    queue.push_back(*this);
}

Scheduler::Scheduler() : work_(std::make_unique<WorkQueues>()) {}

Scheduler::~Scheduler() = default;

bool Scheduler::has_deferred_work() const {
    return !work_->normal.empty() || !work_->late.empty();
}

std::optional<Instant> Scheduler::next_deadline() const {
    if (timer_heap_.empty()) {
        return std::nullopt;
    }
    return timer_heap_.front()->deadline_;
}

void Scheduler::note_lateness(Instant now) {
    const Instant due = std::max(now_, next_deadline().value_or(now));
    if (now - kLongestLateness > due) {
        time_stopped_ += now - kLongestLateness - due;
    }
}

bool Scheduler::fire_due_timers() {
    // A timer armed by one of these callbacks waits for the next pass, however early it is due.
    const uint64_t first_new_sequence = next_sequence_;
    bool fired = false;
    while (!timer_heap_.empty()) {
        Timer& timer = *timer_heap_.front();
        if (timer.deadline_ > now_ || timer.sequence_ >= first_new_sequence) {
            break;
        }
        remove(timer);
        timer.on_expiry_();
        fired = true;
    }
    return fired;
}

bool Scheduler::run_deferred_work() {
    int count = 0;
    for (; count < kMaxDeferredPerPass && has_deferred_work(); ++count) {
        take_front(work_->normal.empty() ? work_->late : work_->normal).work_();
    }
    return count > 0;
}

void Scheduler::insert(Timer& timer) {
    timer.sequence_ = next_sequence_++;
    timer.heap_index_ = timer_heap_.size();
    timer_heap_.push_back(&timer);
    restore_heap_order(timer_heap_.size() - 1);
}

void Scheduler::remove(Timer& timer) {
    const size_t index = *timer.heap_index_;
    swap_timers(index, timer_heap_.size() - 1);
    timer_heap_.pop_back();
    timer.heap_index_.reset();
    if (index < timer_heap_.size()) {
        restore_heap_order(index);
    }
}

void Scheduler::restore_heap_order(size_t index) {
    while (index > 0 && expires_before(index, (index - 1) / 2)) {
        swap_timers(index, (index - 1) / 2);
        index = (index - 1) / 2;
    }
    for (;;) {
        size_t earliest = index;
        for (const size_t child : {2 * index + 1, 2 * index + 2}) {
            if (child < timer_heap_.size() && expires_before(child, earliest)) {
                earliest = child;
            }
        }
        if (earliest == index) {
            return;
        }
        swap_timers(index, earliest);
        index = earliest;
    }
}

bool Scheduler::expires_before(size_t first, size_t second) const {
    const Timer& a = *timer_heap_[first];
    const Timer& b = *timer_heap_[second];
    return std::tie(a.deadline_, a.sequence_) < std::tie(b.deadline_, b.sequence_);
}

void Scheduler::swap_timers(size_t first, size_t second) {
    std::swap(timer_heap_[first], timer_heap_[second]);
    timer_heap_[first]->heap_index_ = first;
    timer_heap_[second]->heap_index_ = second;
}

}  // namespace twinpath
