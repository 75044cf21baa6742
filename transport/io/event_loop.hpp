#pragma once

#include <functional>
#include <memory>

#include "transport/io/event_loop_interface.hpp"
#include "transport/io/io_backend.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath {

// A source of work that shows in memory rather than through the kernel, such as a shared ring.
// Destroying it takes it off its loop.
class Poller : public ListHook, Pinned {
public:
    // Asked over and over while the loop polls, so it must be cheap.
    virtual bool has_work() const = 0;
    // Called once a pass, if there is work. Must not destroy a poller.
    virtual void poll() = 0;
    // While the loop sleeps, new work must wake it through an IoOperation. It asks has_work()
    // once more after it has called this with true.
    virtual void set_sleeping(bool sleeping) = 0;

protected:
    ~Poller() = default;
};

// What every EventLoop is. Other threads reach it through a Mailbox.
class SystemLoop final : public EventLoop {
public:
    explicit SystemLoop(std::unique_ptr<IoBackend> backend);
    static SystemLoop& of(EventLoop& loop) { return static_cast<SystemLoop&>(loop); }

    void run_until(const std::function<bool()>& done) override;
    bool run_until(const std::function<bool()>& done, Duration limit) override;
    void run_once() override;

    void add_poller(Poller& poller) { pollers_.push_back(poller); }
    // Makes it sleep as soon as it has no work.
    void stop_polling() { no_polling_until_ = Instant::max(); }

    IoBackend& backend() { return *backend_; }

    // For an owner that does the sleeping itself, between calls of run_once().
    void read_clock();
    bool has_work();
    // When the next pass is due if no I/O ends, or Instant::max().
    Instant next_work() { return has_work() ? now() : next_deadline().value_or(Instant::max()); }

private:
    bool poll_for_work();
    void yield();
    void sleep();
    void handle_work();
    void note_work();

    std::unique_ptr<IoBackend> backend_;
    IntrusiveList<Poller> pollers_;
    Duration poll_time_;  // after the last piece of work
    Instant last_work_;
    Instant last_yield_;
    uint64_t yields_since_long_turn_ = 0;
    Instant no_polling_until_;
    Instant core_is_shared_until_;
};

}  // namespace twinpath
