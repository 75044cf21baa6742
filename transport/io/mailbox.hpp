#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "transport/io/doorbell.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath {

// Lets other threads run functions on an event loop. Not for the I/O path: it locks and allocates.
class Mailbox : Pinned {
public:
    static Result<std::unique_ptr<Mailbox>> create(EventLoop& loop);

    // Callable from any thread.
    void post(std::function<void()> message);

private:
    Mailbox(EventLoop& loop, Doorbell doorbell);
    void deliver();

    Doorbell doorbell_;
    std::mutex mutex_;
    std::vector<std::function<void()>> messages_;
    ReadableWatcher watcher_;
};

}  // namespace twinpath
