#pragma once

#include <liburing.h>

#include <functional>
#include <memory>
#include <vector>

#include "transport/io/result.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath {

class IoOperation;

// A scheduler on the real clock that also runs io_uring operations. Only the thread that created
// it may use it; others reach it through a Mailbox.
class EventLoop : public Scheduler {
public:
    static Result<std::unique_ptr<EventLoop>> create();
    ~EventLoop();

    void run_until(const std::function<bool()>& done);
    // Returns false if `limit` passes first.
    bool run_until(const std::function<bool()>& done, Duration limit);
    void run_for(Duration duration);

    // For registering buffers. Operations go through IoOperation.
    io_uring& ring() { return ring_; }

private:
    friend class IoOperation;

    struct Finished {
        IoOperation* operation;  // null once the operation is cancelled
        int result;
        uint32_t flags;
    };

    EventLoop() = default;

    void read_clock();
    void submit_and_wait();
    void reap();
    void dispatch_finished();
    io_uring_sqe* next_sqe();
    void cancel_and_wait(IoOperation& operation);

    io_uring ring_{};
    bool ring_open_ = false;
    std::vector<Finished> finished_;
};

// Requests to io_uring that share one handler. Nothing is allocated per request.
class IoOperation : Pinned {
public:
    // `result` and `flags` are the CQE's. The handler may destroy the operation.
    using Handler = std::function<void(int result, uint32_t flags)>;

    IoOperation(EventLoop& loop, Handler handler) : loop_(loop), handler_(std::move(handler)) {}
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

private:
    friend class EventLoop;

    EventLoop& loop_;
    Handler handler_;
    unsigned in_kernel_ = 0;
    unsigned undelivered_ = 0;
};

}  // namespace twinpath
