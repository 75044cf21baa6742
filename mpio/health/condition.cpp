#include "mpio/health/condition.hpp"

#include <array>

#include "mpio/disk/disk.hpp"

namespace twinpath::mpio {

std::string_view name_of(DiskState state) {
    constexpr std::array kNames{"healthy", "degraded", "queueing", "failed"};
    return kNames.at(static_cast<size_t>(state));
}

std::string_view name_of(PathCondition condition) {
    constexpr std::array kNames{"active",   "standby", "suspect", "connecting",
                                "disabled", "failed",  "removed"};
    return kNames.at(static_cast<size_t>(condition));
}

PathCondition condition_of(const MonitoredPath& monitored) {
    if (monitored.path->is_active()) {
        return monitored.is_suspect ? PathCondition::suspect : PathCondition::active;
    }
    if (monitored.path->state() == initiator::PathState::disabled) {
        return PathCondition::disabled;
    }
    return monitored.failures > 0 ? PathCondition::failed : PathCondition::connecting;
}

PathCondition condition_of(const DiskPath& path, const Disk& disk, Instant now) {
    if (path.path().is_active() && !path.reaches_disk()) {
        return PathCondition::failed;
    }
    if (path.monitored.answers() && Selector::is_reserve(path, disk.paths(), now)) {
        return PathCondition::standby;
    }
    return condition_of(path.monitored);
}

}  // namespace twinpath::mpio
