#include "tools/lab/state_witness.hpp"

#include <algorithm>
#include <utility>

namespace twinpath::lab {
namespace {

bool is_logged_in(const Observation::Path& path) {
    return path.condition <= PathCondition::suspect;
}

bool means_that_io_flows(std::string_view state) {
    return state == "active" || state == "healthy" || state == "degraded";
}

bool ends_with_mending(std::string_view state) {
    return state == "suspect" || state == "connecting" || state == "failed" ||
           state == "degraded" || state == "queueing";
}

}  // namespace

StateWitness::StateWitness(const Scenario& scenario) {
    for (const Step& step : scenario.steps) {
        if (const auto* expectation = std::get_if<StateExpectation>(&step.action)) {
            subjects_.try_emplace(expectation->subject);
        }
    }
}

void StateWitness::observe(const Observation& observation) {
    for (auto& [name, subject] : subjects_) {
        const std::string_view state = observation.state_of(name);
        // A path that goes from suspect to failed has not noticed that it was mended.
        if (std::exchange(subject.state, state) != state && !ends_with_mending(state)) {
            subject.mended_at.reset();
        }
    }
    const bool is_target_ending = std::exchange(is_target_ending_, false);
    for (const Observation::Path& path : observation.paths) {
        if (is_target_ending && is_logged_in(path)) {
            doomed_paths_.emplace(path.id);
        } else if (!is_logged_in(path) && !doomed_paths_.empty()) {
            doomed_paths_.erase(std::string(path.id));
        }
    }
}

void StateWitness::note_fault(const Fault& fault, Instant now) {
    is_target_ending_ = fault.ends_target_process();
    has_access_changed_ = fault.name() == "alua";
    if (!fault.mends() && fault.kind != Fault::Kind::restart) {
        return;
    }
    for (auto& [name, subject] : subjects_) {
        const bool is_concerned =
            name == kDisk || name == fault.subject || !is_hca_name(fault.subject);
        if (is_concerned && ends_with_mending(subject.state)) {
            subject.mended_at = now;
        }
    }
}

void StateWitness::ask(Instant now) {
    // What was sent just before a fault may bear the same time.
    asked_at_ = now + 1ns;
    bytes_when_answered_.reset();
}

std::string_view StateWitness::doubt(const StateExpectation& expectation,
                                     const Observation& observation, Instant now) {
    uint64_t bytes = 0;
    for (const Observation::Path& path : observation.paths) {
        if (expectation.subject != kDisk && expectation.subject != path.hca) {
            continue;
        }
        const bool has_answered = observation.asked_at == asked_at_ && path.has_answered &&
                                  !doomed_paths_.contains(path.id);
        if (is_up(path.condition) && !has_answered) {
            return "a path has not answered since";
        }
        bytes += path.bytes;
    }
    bytes_when_answered_ = bytes_when_answered_.value_or(bytes);
    if (has_access_changed_ && means_that_io_flows(expectation.state) &&
        bytes == bytes_when_answered_) {
        return "no I/O has tried the port's new access state";
    }
    const std::optional<Instant> mended_at = subjects_.at(expectation.subject).mended_at;
    if (ends_with_mending(expectation.state) && mended_at &&
        now - *mended_at < kTimeToNoticeMending) {
        return "it has only just been mended";
    }
    return {};
}

}  // namespace twinpath::lab
