#pragma once

#include <liburing.h>

#include <functional>
#include <memory>
#include <vector>

#include "transport/io/event_loop_interface.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath {

class IoOperation;

// A source of work that shows in memory rather than through io_uring, such as a shared ring.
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
class UringLoop final : public EventLoop {
public:
    static Result<std::unique_ptr<UringLoop>> open();
    static UringLoop& of(EventLoop& loop) { return static_cast<UringLoop&>(loop); }
    ~UringLoop() override;

    void run_until(const std::function<bool()>& done) override;
    bool run_until(const std::function<bool()>& done, Duration limit) override;
    void run_once() override;

    void add_poller(Poller& poller) { pollers_.push_back(poller); }
    // How long to keep polling after the last piece of work, before sleeping.
    void set_poll_time(Duration time) { poll_time_ = time; }

    // For registering buffers. Operations go through IoOperation.
    io_uring& ring() { return ring_; }

private:
    friend class IoOperation;

    struct Finished {
        IoOperation* operation;  // null once the operation is cancelled
        int result;
        uint32_t flags;
    };

    UringLoop() = default;

    void read_clock();
    void submit_and_collect();
    bool has_work();
    bool poll_for_work();
    void yield();
    void sleep();
    void handle_work();
    void reap();
    void dispatch_finished();
    io_uring_sqe* next_sqe();
    void ask_to_cancel(IoOperation& operation);
    void cancel_and_wait(IoOperation& operation);

    io_uring ring_{};
    bool ring_open_ = false;
    std::vector<Finished> finished_;
    IntrusiveList<Poller> pollers_;
    Duration poll_time_ = std::chrono::microseconds(50);
    Instant last_work_;
    Instant last_yield_;
    uint64_t yields_since_long_turn_ = 0;
    Instant no_polling_until_;
    bool core_is_shared_ = false;
};

// Requests to io_uring that share one handler. Nothing is allocated per request.
class IoOperation : Pinned {
public:
    // `result` and `flags` are the CQE's. The handler may destroy the operation.
    using Handler = std::function<void(int result, uint32_t flags)>;

    IoOperation(EventLoop& loop, Handler handler)
        : loop_(UringLoop::of(loop)), handler_(std::move(handler)) {}
    ~IoOperation() { cancel(); }

    // `prepare` fills in the SQE, which is submitted at the end of this pass of the loop.
    template <typename Prepare>
    void start(const Prepare& prepare) {
        io_uring_sqe* sqe = loop_.next_sqe();
        prepare(sqe);
        io_uring_sqe_set_data(sqe, this);
        ++in_kernel_;
        ++undelivered_;
    }

    // True from start() until just before the handler gets the last result.
    bool pending() const { return undelivered_ > 0; }

    // Blocks until the kernel has let go of the buffers. The handler is not called. Declare an
    // operation after its buffers and its descriptor, so that it is destroyed before them.
    void cancel();
    // Asks the kernel to end it early. The handler gets -ECANCELED, unless it has a result by then.
    void interrupt();

private:
    friend class UringLoop;

    UringLoop& loop_;
    Handler handler_;
    unsigned in_kernel_ = 0;
    unsigned undelivered_ = 0;
};

}  // namespace twinpath
