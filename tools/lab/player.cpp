#include "tools/lab/player.hpp"

#include <fmt/core.h>

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

Outcome judge_run(const RunExpectation& expectation, const Recording& recording) {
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
    return {expectation.source.text, expectation.source.line,
            holds ? Outcome::Status::passed : Outcome::Status::failed, detail};
}

}  // namespace

std::string_view name_of(Outcome::Status status) {
    constexpr std::array kNames{"passed", "failed", "not reached"};
    return kNames.at(static_cast<size_t>(status));
}

Player::Player(Scheduler& scheduler, Scenario scenario, uint64_t seed, Inject inject)
    : scheduler_(scheduler),
      scenario_(std::move(scenario)),
      random_(seed),
      inject_(std::move(inject)),
      wake_up_(scheduler, [] {}),
      is_finished_(scenario_.steps.empty()),
      round_start_(scheduler.now()),
      last_step_end_(scheduler.now()) {
    for (const Step& step : scenario_.steps) {
        if (std::holds_alternative<StateExpectation>(step.action)) {
            outcomes_[step.source.line] = {step.source.text, step.source.line};
        }
    }
}

void Player::note_workload_ended() {
    has_workload_ended_ = true;
    wake_up_.arm_after(0s);
}

void Player::advance(const Observation& observation, uint64_t writes) {
    while (!is_finished_) {
        const Step& step = scenario_.steps[step_];
        if (!step_start_) {
            const Instant due = std::max(round_start_ + step.at, last_step_end_ + step.after);
            if (wait_until(due) == Progress::waiting) {
                return;
            }
            step_start_ = scheduler_.now();
            writes_at_step_start_ = writes;
        }
        Progress progress = Progress::waiting;
        if (const auto* injection = std::get_if<Injection>(&step.action)) {
            progress = perform(*injection);
        } else if (const auto* expectation = std::get_if<StateExpectation>(&step.action)) {
            progress = perform(*expectation, observation);
        } else if (const auto* pause = std::get_if<Pause>(&step.action)) {
            progress = wait_until(*step_start_ + pause->length);
        } else if (has_workload_ended_ || writes > writes_at_step_start_) {
            progress = Progress::done;
        }
        if (progress == Progress::waiting) {
            return;
        }
        go_to_next_step();
    }
}

Player::Progress Player::wait_until(Instant time) {
    if (scheduler_.now() >= time) {
        return Progress::done;
    }
    if (!wake_up_.armed() || wake_up_.deadline() != time) {
        wake_up_.arm_at(time);
    }
    return Progress::waiting;
}

Player::Progress Player::perform(const Injection& injection) {
    if (injection_ != InjectionState::not_started) {
        return injection_ == InjectionState::done ? Progress::done : Progress::waiting;
    }
    injection_ = InjectionState::under_way;
    const size_t choice = random_.below(injection.choices.size());
    const Fault& fault = injection.choices[choice];
    const Source source{injection.lines[choice], fault.to_string()};
    inject_(fault, [this, source](const Result<void>& injected) {
        if (!injected) {
            score(source, Outcome::Status::failed, injected.error().message);
        }
        injection_ = InjectionState::done;
        wake_up_.arm_after(0s);
    });
    return Progress::waiting;
}

Player::Progress Player::perform(const StateExpectation& expectation,
                                 const Observation& observation) {
    const Source& source = scenario_.steps[step_].source;
    const std::string waited = format_duration(scheduler_.now() - *step_start_);
    if (observation.shows(expectation.subject, expectation.state)) {
        score(source, Outcome::Status::passed, "after " + waited);
    } else if (wait_until(*step_start_ + expectation.within) == Progress::done) {
        score(source, Outcome::Status::failed,
              fmt::format("it was {} after {}", observation.state_of(expectation.subject), waited));
    } else {
        return Progress::waiting;
    }
    return Progress::done;
}

// The first failure of a line stands, whatever later rounds bring.
void Player::score(const Source& source, Outcome::Status status, const std::string& detail) {
    Outcome& outcome = outcomes_[source.line];
    if (outcome.status == Outcome::Status::failed) {
        return;
    }
    outcome = {source.text, source.line, status, detail};
    if (scenario_.rounds != 1U) {
        outcome.detail += fmt::format(", in round {}", round_);
    }
    if (status == Outcome::Status::failed) {
        log::error("{}:{}: {}: {}", scenario_.name, source.line, source.text, outcome.detail);
    }
}

void Player::go_to_next_step() {
    last_step_end_ = scheduler_.now();
    step_start_.reset();
    injection_ = InjectionState::not_started;
    if (++step_ < scenario_.steps.size()) {
        return;
    }
    is_finished_ = scenario_.rounds == round_;
    ++round_;
    step_ = 0;
    round_start_ = scheduler_.now();
}

std::vector<Outcome> Player::outcomes(const Recording& recording) const {
    std::map<size_t, Outcome> by_line = outcomes_;
    for (const RunExpectation& expectation : scenario_.expectations) {
        by_line[expectation.source.line] = judge_run(expectation, recording);
    }
    std::vector<Outcome> all;
    all.reserve(by_line.size() + 1);
    for (const auto& [line, outcome] : by_line) {
        all.push_back(outcome);
    }
    if (!is_finished_ && !is_endless()) {
        all.push_back({"the scenario runs to its end", 0, Outcome::Status::failed,
                       fmt::format("stopped at line {}", scenario_.steps[step_].source.line)});
    }
    return all;
}

}  // namespace twinpath::lab
