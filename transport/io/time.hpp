#pragma once

#include <chrono>

namespace twinpath {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;

// Has no now() on purpose: time comes from a Scheduler, which may be simulated.
struct SchedulerClock {
    using duration = Duration;
};
using Instant = std::chrono::time_point<SchedulerClock, Duration>;

constexpr double in_seconds(Duration duration) {
    return std::chrono::duration<double>(duration).count();
}

}  // namespace twinpath
