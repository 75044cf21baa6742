#pragma once

#include <functional>
#include <memory>

#include "transport/io/result.hpp"
#include "transport/io/scheduler_interface.hpp"

namespace twinpath {

// A scheduler on the real clock that also runs I/O. Only the thread that created it may use it.
class EventLoop : public Scheduler {
public:
    static Result<std::unique_ptr<EventLoop>> create();
    virtual ~EventLoop() = default;

    virtual void run_until(const std::function<bool()>& done) = 0;
    // Returns false if `limit` passes first.
    virtual bool run_until(const std::function<bool()>& done, Duration limit) = 0;
    void run_for(Duration duration);
    // One pass that waits for nothing.
    virtual void run_once() = 0;

private:
    friend class SystemLoop;

    EventLoop() = default;
};

}  // namespace twinpath
