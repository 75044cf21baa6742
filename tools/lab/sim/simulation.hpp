#pragma once

#include "mpio/options.hpp"
#include "tools/lab/sim/judge.hpp"

namespace twinpath::sim {

struct RunOptions {
    // In place of the one that the seed draws, which is never FenceMethod::none.
    std::optional<mpio::FenceMethod> fence;
    TraceSink trace;
    bool traces_packets = false;
};

struct RunResult {
    std::optional<Violation> violation;
    uint64_t faults = 0;
    uint64_t requests = 0;
    uint64_t errors = 0;  // requests that failed
    uint64_t packets = 0;
    Duration time{};
    uint64_t digest = 0;  // of all packets and their times
};

// One run of the whole stack under faults; see docs/simulation.md. A seed always gives the same.
RunResult simulate(uint64_t seed, const RunOptions& options = {});

}  // namespace twinpath::sim
