#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "transport/io/pinned.hpp"
#include "transport/io/time.hpp"

namespace twinpath {

class Scheduler;

// A one-shot timer. Destroying it cancels it, even from inside its own callback.
class Timer : Pinned {
public:
    Timer(Scheduler& scheduler, std::function<void()> on_expiry);
    ~Timer() { cancel(); }

    // Both replace the present deadline.
    void arm_at(Instant deadline);
    void arm_after(Duration delay);
    // Keeps a deadline that is no later.
    void arm_by(Instant deadline);
    void cancel();

    bool armed() const { return heap_index_.has_value(); }
    Instant deadline() const { return deadline_; }

private:
    friend class Scheduler;

    Scheduler& scheduler_;
    std::function<void()> on_expiry_;
    Instant deadline_;
    uint64_t sequence_ = 0;  // orders equal deadlines, so that a simulation replays exactly
    std::optional<size_t> heap_index_;
};

// All that protocol code knows of the world's time. EventLoop runs it on the real clock and
// SimScheduler on a virtual one. It belongs to one thread, and outlives its timers.
class Scheduler : Pinned {
public:
    // The time at which this pass of the loop began.
    Instant now() const { return now_; }
    // A second clock, which stands still while the process is stopped.
    Instant running_time() const { return now_ - time_stopped_; }

protected:
    Scheduler();
    ~Scheduler();

    void set_now(Instant now) {
        if (now - now_ > kLongestLateness) [[unlikely]] {
            note_lateness(now);
        }
        now_ = now;
    }
    std::optional<Instant> next_deadline() const;
    bool has_deferred_work() const;

    // Both return whether anything ran.
    bool fire_due_timers();
    bool run_deferred_work();

private:
    friend class Timer;
    friend class Deferred;

    struct WorkQueues;

    // A timer that is later than this shows that the process was not running.
    static constexpr Duration kLongestLateness = 100ms;

    void note_lateness(Instant now);
    void insert(Timer& timer);
    void remove(Timer& timer);
    void restore_heap_order(size_t index);
    bool expires_before(size_t first, size_t second) const;
    void swap_timers(size_t first, size_t second);

    Instant now_;
    Duration time_stopped_{};
    std::vector<Timer*> timer_heap_;
    uint64_t next_sequence_ = 0;
    std::unique_ptr<WorkQueues> work_;
};

}  // namespace twinpath
