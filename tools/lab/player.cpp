#include "tools/lab/player.hpp"

#include <fmt/core.h>

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

// For evidence of a state that shows when its time is up.
constexpr Duration kEvidencePatience = 2s;
constexpr Duration kEvidenceInterval = 5ms;
static_assert(kEvidencePatience > StateWitness::kTimeToNoticeMending);

}  // namespace

Player::Player(Scheduler& scheduler, Scenario scenario, uint64_t seed, Inject inject)
    : scheduler_(scheduler),
      scenario_(std::move(scenario)),
      random_(seed),
      inject_(std::move(inject)),
      witness_(scenario_),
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
    witness_.observe(observation);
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
        } else {
            progress = wait_for_writes(writes);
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
    const Fault& fault = injection.choices[random_.below(injection.choices.size())];
    const Source source{fault.line, fault.to_string()};
    witness_.note_fault(fault, scheduler_.now());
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
    const Instant now = scheduler_.now();
    const Instant deadline = *step_start_ + expectation.within;
    if (!witness_.asked_at()) {
        witness_.ask(now);
    }
    if (!observation.shows(expectation.subject, expectation.state)) {
        if (wait_until(deadline) == Progress::waiting) {
            return Progress::waiting;
        }
        score(source, Outcome::Status::failed,
              fmt::format("it was {} after {}", observation.state_of(expectation.subject), waited));
        return Progress::done;
    }
    const std::string_view doubt = witness_.doubt(expectation, observation, now);
    if (doubt.empty()) {
        score(source, Outcome::Status::passed, "after " + waited);
    } else if (now < deadline + kEvidencePatience) {
        wake_up_.arm_after(kEvidenceInterval);
        return Progress::waiting;
    } else {
        score(source, Outcome::Status::failed,
              fmt::format("it still seemed {} after {}, but {}", expectation.state, waited, doubt));
    }
    return Progress::done;
}

Player::Progress Player::wait_for_writes(uint64_t writes) {
    if (writes > writes_at_step_start_) {
        return Progress::done;
    }
    if (!has_workload_ended_) {
        return Progress::waiting;
    }
    score(scenario_.steps[step_].source, Outcome::Status::failed, "the workload ended first");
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
    witness_.stop_asking();
    injection_ = InjectionState::not_started;
    if (++step_ < scenario_.steps.size()) {
        return;
    }
    is_finished_ = scenario_.rounds == round_;
    ++round_;
    step_ = 0;
    round_start_ = scheduler_.now();
}

// A scenario without end stops wherever the command does, but not before it has done anything.
bool Player::has_got_going(const Recording& recording) const {
    const bool awaits_writes = std::holds_alternative<WaitForWrites>(scenario_.steps[step_].action);
    return round_ > 1 ||
           (!awaits_writes && (recording.faults_injected > 0 || !scenario_.has_faults()));
}

std::vector<Outcome> Player::outcomes(const Recording& recording) const {
    std::map<size_t, Outcome> by_line = outcomes_;
    for (const Outcome& outcome : judge_run(scenario_, recording)) {
        by_line[outcome.line] = outcome;
    }
    std::vector<Outcome> all;
    all.reserve(by_line.size() + 1);
    for (const auto& [line, outcome] : by_line) {
        all.push_back(outcome);
    }
    if (!is_finished_ && (!is_endless() || !has_got_going(recording))) {
        all.push_back({"the scenario runs to its end", 0, Outcome::Status::failed,
                       fmt::format("stopped at line {}", scenario_.steps[step_].source.line)});
    }
    return all;
}

}  // namespace twinpath::lab
