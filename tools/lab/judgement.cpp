#include "tools/lab/judgement.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

constexpr std::string_view kNoRequest = "the workload made no request";

// Why it means nothing that all went well. Empty if it does mean something.
std::string_view lack_of_evidence(const Scenario& scenario, const Recording& recording) {
    if (recording.workload_requests == 0) {
        return kNoRequest;
    }
    const bool has_faults = scenario.has_faults() || !recording.faults.empty();
    if (has_faults && std::ranges::none_of(recording.faults, &FaultRecord::has_met_io)) {
        return "no I/O met a fault; keep the workload running through the scenario";
    }
    return {};
}

Outcome judge_expectation(const RunExpectation& expectation, const Recording& recording,
                          std::string_view lack) {
    using Kind = RunExpectation::Kind;
    const RequestTotals& requests = recording.requests;
    bool holds = false;
    std::string detail;
    switch (expectation.kind) {
        case Kind::no_errors:
        case Kind::some_errors:
            holds = (requests.errors == 0) == (expectation.kind == Kind::no_errors);
            detail = fmt::format("{} of {} requests failed", requests.errors, requests.count);
            break;
        case Kind::stall_under:
            holds = requests.longest < expectation.limit;
            detail = "the longest request took " + format_duration(requests.longest);
            break;
        case Kind::never_fails: {
            uint64_t failures = 0;
            for (const PathRecord& path : recording.paths) {
                failures += path.hca == expectation.hca ? path.failures : 0;
            }
            holds = failures == 0;
            detail = fmt::format("{} failure{}", failures, failures == 1 ? "" : "s");
        }
    }
    if (holds && !lack.empty() && expectation.kind != Kind::some_errors) {
        holds = false;
        detail = lack;
    }
    return {expectation.source.text, expectation.source.line,
            holds ? Outcome::Status::passed : Outcome::Status::failed, detail};
}

// One of several choices is there by chance, so the scenario cannot depend on it.
bool has_missed(const Step& step, const Recording& recording) {
    const auto* injection = std::get_if<Injection>(&step.action);
    if (injection == nullptr || injection->choices.size() != 1) {
        return false;
    }
    const auto came_out = [&](bool has_struck) {
        return std::ranges::any_of(recording.faults, [&](const FaultRecord& fault) {
            return fault.line == injection->choices.front().line && fault.has_struck == has_struck;
        });
    };
    return came_out(false) && !came_out(true);
}

}  // namespace

std::string_view name_of(Outcome::Status status) {
    constexpr std::array kNames{"passed", "failed", "not reached"};
    return kNames.at(static_cast<size_t>(status));
}

std::vector<Outcome> judge_run(const Scenario& scenario, const Recording& recording) {
    std::vector<Outcome> outcomes;
    for (const Step& step : scenario.steps) {
        if (has_missed(step, recording)) {
            outcomes.push_back({step.source.text, step.source.line, Outcome::Status::failed,
                                "it struck no write; keep the workload writing while it lasts"});
        }
    }
    const std::string_view lack = lack_of_evidence(scenario, recording);
    for (const RunExpectation& expectation : scenario.expectations) {
        outcomes.push_back(judge_expectation(expectation, recording, lack));
    }
    return outcomes;
}

std::optional<Outcome> judge_use(const Recording& recording) {
    if (recording.workload_requests > 0) {
        return std::nullopt;
    }
    return Outcome{"the disk is used", 0, Outcome::Status::failed,
                   fmt::format("{}; check that it uses this disk, and syncs what it writes to a "
                               "file system",
                               kNoRequest)};
}

}  // namespace twinpath::lab
