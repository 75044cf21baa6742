#pragma once

#include <variant>

#include "tools/lab/fault.hpp"

// A timeline of faults, and what must hold meanwhile. docs/failure-testing.md has the syntax.
namespace twinpath::lab {

constexpr size_t kMaxScenarioSize = size_t{256} * 1024;
constexpr std::string_view kDisk = "disk";

// Where a statement stands, and its words.
struct Source {
    size_t line = 0;
    std::string text;
};

struct Injection {
    std::vector<Fault> choices;  // the seed picks one
    std::vector<size_t> lines;   // of each
};

// Holds up the timeline until it is so, and fails if that takes too long.
struct StateExpectation {
    std::string subject;  // an HCA, for all of its paths, or kDisk
    std::string state;
    Duration within{};
};

struct Pause {
    Duration length{};
};

// Until a write completes, or the workload has ended.
struct WaitForWrites {};

struct Step {
    Source source;
    Duration at{};     // not before this, from the start of the round
    Duration after{};  // nor before this, from the end of the step before
    std::variant<Injection, StateExpectation, Pause, WaitForWrites> action;
};

// Judged when the run is over.
struct RunExpectation {
    enum class Kind { no_errors, some_errors, stall_under, never_fails };

    Source source;
    Kind kind = Kind::no_errors;
    Duration limit{};  // for stall_under
    std::string hca;   // for never_fails
};

struct Scenario {
    bool can_end_target_process() const;

    std::string name;
    std::string title;  // the first line, if that is a comment
    std::vector<Step> steps;
    std::vector<RunExpectation> expectations;
    std::optional<uint32_t> rounds = 1;  // empty for ever
};

// An error starts with "NAME:LINE: ".
Result<Scenario> parse_scenario(std::string_view text, std::string_view name);

// What there is to break.
struct Rig {
    // Why this fault cannot be injected, if it cannot.
    Result<void> admits(const Fault& fault) const;

    size_t hcas = 0;
    bool has_emulated_hcas = true;
    bool has_target_control = false;
    bool has_target_process = false;
    std::optional<uint32_t> target_luns;  // if known
    std::optional<uint32_t> target_ports;
};

// Refuses a scenario that needs what the rig lacks. Where a step has a choice, it only drops the
// faults that the rig does not admit, and returns how many.
Result<size_t> fit_to_rig(Scenario& scenario, const Rig& rig);

}  // namespace twinpath::lab
