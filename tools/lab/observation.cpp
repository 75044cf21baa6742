#include "tools/lab/observation.hpp"

#include "mpio/disk/disk.hpp"
#include "tools/lab/scenario.hpp"

namespace twinpath::lab {

void Observation::update(const mpio::Disk& observed, Instant now) {
    disk = observed.state();
    has_doubt = observed.fence().has_doubt();
    paths.clear();
    for (const auto& path : observed.paths()) {
        const bool has_answered = asked_at && path->path().is_active() &&
                                  path->path().session().channel().has_answered_since(*asked_at);
        paths.push_back({path->path().id(), path->path().hca().name,
                         condition_of(*path, observed, now), path->read_bytes + path->written_bytes,
                         has_answered});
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
