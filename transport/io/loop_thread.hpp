#pragma once

#include <thread>

#include "transport/io/mailbox.hpp"

namespace twinpath {

// A thread that runs an event loop of its own, and takes no signals.
class LoopThread : Pinned {
public:
    static Result<std::unique_ptr<LoopThread>> start(const std::string& name);
    ~LoopThread();

    // Runs `work` on the thread, and waits for it. What uses the loop must be made and destroyed
    // in this way. It runs between two passes, so it may itself run the loop.
    void call(const std::function<void(EventLoop&)>& work);
    // Runs `work` as a callback of the loop, and does not wait.
    void post(std::function<void()> work) { mailbox_->post(std::move(work)); }

private:
    LoopThread() = default;
    void run(const std::function<void(Result<void>)>& report_start);

    EventLoop* loop_ = nullptr;
    Mailbox* mailbox_ = nullptr;
    bool is_stopping_ = false;
    std::mutex stop_mutex_;  // keeps the mailbox until the stop has been posted
    std::vector<std::function<void()>> calls_;
    std::thread thread_;
};

}  // namespace twinpath
