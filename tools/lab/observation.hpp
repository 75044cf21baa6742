#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "transport/io/time.hpp"

namespace twinpath::mpio {
class Disk;
}

namespace twinpath::lab {

// Both from the best to the worst, and named as `twinpath status` does.
enum class PathCondition { active, standby, suspect, connecting, disabled, failed, removed };
enum class DiskCondition { healthy, degraded, queueing, failed };
std::string_view name_of(PathCondition condition);
std::string_view name_of(DiskCondition condition);

constexpr bool is_up(PathCondition condition) {
    return condition <= PathCondition::standby;
}
constexpr bool is_down(PathCondition condition) {
    return condition >= PathCondition::failed;
}

// One disk at one moment. The names are valid only until the loop runs on.
struct Observation {
    struct Path {
        std::string_view id;
        std::string_view hca;
        PathCondition condition = PathCondition::active;
        uint64_t bytes = 0;  // read and written so far
    };

    // Allocates nothing, unless there are more paths than before.
    void update(const mpio::Disk& observed, Instant now);
    // As a scenario says it: "disk" or an HCA, and a state.
    bool shows(std::string_view subject, std::string_view state) const;
    std::string_view state_of(std::string_view subject) const;

    DiskCondition disk = DiskCondition::healthy;
    bool has_doubt = false;  // a write awaits a fence
    std::vector<Path> paths;
};

}  // namespace twinpath::lab
