#pragma once

#include "tools/lab/recorder.hpp"
#include "tools/lab/scenario.hpp"

// What a finished run has shown.
namespace twinpath::lab {

// How one expectation came out.
struct Outcome {
    enum class Status { passed, failed, not_reached };

    std::string name;
    size_t line = 0;  // in the scenario, or 0
    Status status = Status::not_reached;
    std::string detail;
};
std::string_view name_of(Outcome::Status status);

// The expectations of the whole run, and the faults that were to strike a write and did not.
std::vector<Outcome> judge_run(const Scenario& scenario, const Recording& recording);
// A failure if the workload never used the disk.
std::optional<Outcome> judge_use(const Recording& recording);

}  // namespace twinpath::lab
