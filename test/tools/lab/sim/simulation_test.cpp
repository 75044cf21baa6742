// A few seeds, for the sanitizers' sake. test/system/sim_cases.sh runs 500.

#include "tools/lab/sim/simulation.hpp"

#include <gmock/gmock.h>

namespace twinpath::sim {
namespace {

TEST(Simulation, SeedsPassAndEachHasFaultsAndRequests) {
    for (uint64_t seed = 1001; seed <= 1012; ++seed) {
        const RunResult result = simulate(seed);
        EXPECT_FALSE(result.violation) << "seed " << seed << ": " << result.violation->what;
        EXPECT_GE(result.faults, 4);
        EXPECT_GE(result.requests, 6);
    }
}

TEST(Simulation, ASeedReplaysExactlyWhateverRanBeforeIt) {
    const auto trace_of = [](uint64_t seed) {
        std::string trace;
        simulate(seed, {.trace = [&](std::string_view line) { trace += line; }});
        return trace;
    };
    const std::string first = trace_of(7);
    EXPECT_THAT(first, testing::HasSubstr("all faults end"));
    EXPECT_NE(trace_of(8), first);
    EXPECT_EQ(trace_of(7), first);
}

}  // namespace
}  // namespace twinpath::sim
