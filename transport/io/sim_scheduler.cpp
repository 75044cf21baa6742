#include "transport/io/sim_scheduler.hpp"

#include <algorithm>

namespace twinpath {

void SimScheduler::run_for(Duration duration) {
    run_until([] { return false; }, duration);
}

bool SimScheduler::run_until(const std::function<bool()>& done, Duration limit) {
    const Instant end = now() + limit;
    while (!done()) {
        if (run_deferred_work()) {
            continue;
        }
        const std::optional<Instant> deadline = next_deadline();
        if (!deadline || *deadline > end) {
            set_now(end);
            return done();
        }
        set_now(std::max(now(), *deadline));
        fire_due_timers();
    }
    return true;
}

}  // namespace twinpath
