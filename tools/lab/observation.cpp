#include "tools/lab/observation.hpp"

#include "mpio/disk.hpp"
#include "tools/lab/scenario.hpp"

namespace twinpath::lab {
namespace {

PathCondition condition_of(const mpio::DiskPath& path, const mpio::Disk& disk, Instant now) {
    if (path.path().state() == initiator::PathState::disabled) {
        return PathCondition::disabled;
    }
    if (!path.path().is_active()) {
        return path.monitored.failures > 0 ? PathCondition::failed : PathCondition::connecting;
    }
    if (!path.reaches_disk()) {
        return PathCondition::failed;
    }
    if (!path.monitored.answers()) {
        return PathCondition::suspect;
    }
    return mpio::Selector::is_reserve(path, disk.paths(), now) ? PathCondition::standby
                                                               : PathCondition::active;
}

DiskCondition condition_of(mpio::DiskState state) {
    switch (state) {
        case mpio::DiskState::healthy:
            return DiskCondition::healthy;
        case mpio::DiskState::degraded:
            return DiskCondition::degraded;
        case mpio::DiskState::queueing:
            return DiskCondition::queueing;
        case mpio::DiskState::failed:
            break;
    }
    return DiskCondition::failed;
}

}  // namespace

std::string_view name_of(PathCondition condition) {
    constexpr std::array kNames{"active",   "standby", "suspect", "connecting",
                                "disabled", "failed",  "removed"};
    return kNames.at(static_cast<size_t>(condition));
}

std::string_view name_of(DiskCondition condition) {
    constexpr std::array kNames{"healthy", "degraded", "queueing", "failed"};
    return kNames.at(static_cast<size_t>(condition));
}

void Observation::update(const mpio::Disk& observed, Instant now) {
    disk = condition_of(observed.state());
    has_doubt = observed.fence().has_doubt();
    paths.clear();
    for (const auto& path : observed.paths()) {
        paths.push_back({path->path().id(), path->path().hca().name,
                         condition_of(*path, observed, now),
                         path->read_bytes + path->written_bytes});
    }
}

bool Observation::shows(std::string_view subject, std::string_view state) const {
    bool has_paths = false;
    for (const Path& path : paths) {
        if (path.hca == subject) {
            has_paths = true;
            if (state == "up" ? !is_up(path.condition) : name_of(path.condition) != state) {
                return false;
            }
        }
    }
    return has_paths || state_of(subject) == state;
}

// An HCA's is that of its worst path.
std::string_view Observation::state_of(std::string_view subject) const {
    if (subject == kDisk) {
        return name_of(disk);
    }
    std::optional<PathCondition> worst;
    for (const Path& path : paths) {
        if (path.hca == subject) {
            worst = std::max(worst.value_or(path.condition), path.condition);
        }
    }
    return name_of(worst.value_or(PathCondition::removed));
}

}  // namespace twinpath::lab
