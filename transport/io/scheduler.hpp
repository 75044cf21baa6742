#pragma once

#include "transport/io/intrusive_list.hpp"
#include "transport/io/scheduler_interface.hpp"

namespace twinpath {

// Work to run once the current callback has returned, in the same pass of the loop. Scheduling
// it twice runs it once, which is how work is batched. Destroying it cancels it.
class Deferred : public ListHook, Pinned {
public:
    // Late work waits until no normal work is left, so it suits flushing what others queued.
    enum class Order { normal, late };

    Deferred(Scheduler& scheduler, std::function<void()> work, Order order = Order::normal);

    void schedule();
    void cancel() { unlink(); }

private:
    friend class Scheduler;

    Scheduler& scheduler_;
    std::function<void()> work_;
    Order order_;
};

}  // namespace twinpath
