#pragma once

#include <thread>

#include "transport/io/blocked_signals.hpp"
#include "transport/io/doorbell.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::target {

// Blocking calls that io_uring cannot make, on a thread that lasts only as long as they do.
// Destroying it waits for them.
class BackgroundJob : Pinned {
public:
    using Work = std::function<Result<void>()>;
    using Done = std::function<void(const Result<void>&)>;

    explicit BackgroundJob(EventLoop& loop) : loop_(loop) {}

    bool is_running() const { return thread_.joinable(); }

    // One at a time. `done` runs on the loop, and may start the next. If no thread can be had, the
    // work is done inside this call.
    void start(const Work& work, const Done& done) {
        if (Result<Doorbell> doorbell = Doorbell::create()) {
            doorbell_ = *std::move(doorbell);
            start_thread(work);
        }
        if (!is_running()) {
            done(work());
            return;
        }
        done_ = done;
        watcher_.emplace(loop_, doorbell_.fd(), [this] { finish(); });
    }

    // Blocks until the work is over. Its `done` is not called.
    Result<void> wait() {
        watcher_.reset();
        thread_.join();
        doorbell_ = {};
        return result_;
    }

private:
    void finish() {
        const Result<void> result = wait();
        std::exchange(done_, {})(result);
    }

    void start_thread(const Work& work) {
        const BlockedSignals blocked;
        try {
            thread_ = std::jthread([this, work] {
                result_ = work();
                doorbell_.ring();
            });
        } catch (const std::system_error&) {
            doorbell_ = {};
        }
    }

    EventLoop& loop_;
    Done done_;
    Result<void> result_;
    Doorbell doorbell_;
    std::optional<ReadableWatcher> watcher_;
    std::jthread thread_;
};

}  // namespace twinpath::target
