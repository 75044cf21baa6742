#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "mpio/health/condition.hpp"
#include "transport/io/time.hpp"

namespace twinpath::lab {

using mpio::DiskState;
using mpio::PathCondition;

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
        uint64_t bytes = 0;         // read and written so far
        bool has_answered = false;  // what was sent since `asked_at`
    };

    // Allocates nothing, unless there are more paths than before.
    void update(const mpio::Disk& observed, Instant now);
    // As a scenario says it: "disk" or an HCA, and a state.
    bool shows(std::string_view subject, std::string_view state) const;
    std::string_view state_of(std::string_view subject) const;

    DiskState disk = DiskState::healthy;
    bool has_doubt = false;  // a write awaits a fence
    std::vector<Path> paths;
    std::optional<Instant> asked_at;
};

}  // namespace twinpath::lab
