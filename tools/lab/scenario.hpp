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

// Until a write completes. It fails if the workload ends first.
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
    bool has_faults() const;
    bool can_end_target_process() const;

    std::string name;
    std::string title;  // the first line, if that is a comment
    std::vector<Step> steps;
    std::vector<RunExpectation> expectations;
    std::optional<uint32_t> rounds = 1;  // empty for ever
};

// Takes UTF-8, or UTF-16 with a byte order mark. An error starts with "NAME:LINE: ".
Result<Scenario> parse_scenario(std::string_view bytes, std::string_view name);
// The same error, starting so.
Error at_line(std::string_view name, size_t line, const Error& error);

}  // namespace twinpath::lab
