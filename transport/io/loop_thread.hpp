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
    // in this way.
    void call(const std::function<void(EventLoop&)>& work);

private:
    LoopThread() = default;
    void run(const std::function<void(Result<void>)>& report_start);

    EventLoop* loop_ = nullptr;
    Mailbox* mailbox_ = nullptr;
    bool is_stopping_ = false;
    std::thread thread_;
};

}  // namespace twinpath
