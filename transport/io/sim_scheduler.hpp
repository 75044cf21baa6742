#pragma once

#include <functional>

#include "transport/io/scheduler.hpp"

namespace twinpath {

// Virtual time: the clock jumps to the next deadline, so a minute passes in microseconds and
// every run is the same.
class SimScheduler : public Scheduler {
public:
    void run_for(Duration duration);

    // Returns false if `limit` passes first.
    bool run_until(const std::function<bool()>& done, Duration limit = 60s);

    // Time passes and nothing runs, as in a process that is stopped. Simulated hosts that share
    // this scheduler all stop together.
    void stall_for(Duration duration) { set_now(now() + duration); }
};

}  // namespace twinpath
