#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "transport/io/doorbell.hpp"
#include "transport/io/epoll_backend.hpp"
#include "transport/io/event_loop.hpp"

namespace twinpath::preload {

// An event loop that any thread may use, one at a time. A thread of the program that posts or
// polls runs the loop itself, which saves two wake-ups for each message. A thread of our own runs
// it when no other does. It is never destroyed, since the program may call until its last moment.
class SharedLoop : Pinned {
public:
    enum class Purpose {
        other,
        post_send,  // the first of a burst leaves at once, and the rest together
        post_receive,
        poll,  // gives way to all others
    };

    // While one exists, this thread has the loop and all that runs on it, and cannot be cancelled.
    class Turn : Pinned {
    public:
        Turn(SharedLoop& shared, Purpose purpose);
        ~Turn();

    private:
        SharedLoop& shared_;
        Purpose purpose_;
        int cancel_state_ = 0;
    };

    static Result<SharedLoop*> start();

    // For an exit, which may come from a signal handler in the middle of a turn.
    bool becomes_free_within(Duration patience);

    // The rest are for the thread that has the turn.
    EventLoop& loop() { return loop_; }
    // Calls `take`, which returns how many completions it took, after a pass if need be.
    template <typename Take>
    size_t poll(const Take& take) {
        size_t taken = take();
        if (taken == 0) {
            loop_.run_once();
            taken = take();
        }
        note_poll(taken > 0);
        return taken;
    }
    // The program is about to sleep until an event comes.
    void expect_no_polls();

    // Gives the turn up meanwhile. Whoever makes the condition true calls wake_waiters().
    void wait_until(const std::function<bool()>& condition);
    void wake_waiters() { changed_.notify_all(); }

private:
    SharedLoop(std::unique_ptr<EpollBackend> backend, Doorbell doorbell);

    void lock(Purpose purpose);
    void catch_up();
    void end_turn(Purpose purpose);
    void note_poll(bool has_found);
    void wake_thread();
    [[noreturn]] void make_progress();
    void sleep(bool watches_loop, Instant until);

    const int loop_descriptor_;
    SystemLoop loop_;
    Doorbell doorbell_;
    std::mutex mutex_;
    std::atomic<unsigned> queueing_threads_ = 0;
    std::condition_variable_any changed_;

    unsigned sends_in_burst_ = 0;
    unsigned empty_polls_ = 0;  // in a row
    bool has_polled_ = false;   // since our thread last looked
    // How long our thread leaves the sockets to one that polls. Zero while it watches them.
    Duration nap_{};
    Instant thread_wakes_at_ = Instant::min();
};

}  // namespace twinpath::preload
