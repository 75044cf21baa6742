#include "tools/exec/trial.hpp"

#include "tools/lab/rig.hpp"

namespace twinpath::exec {
namespace {

lab::Rig rig_of(size_t hcas) {
    return {.hcas = hcas, .has_disk = false};
}

lab::PathCondition condition_of(const LentHca& hca) {
    if (hca.has_failed()) {
        return lab::PathCondition::failed;
    }
    return hca.holder() ? lab::PathCondition::active : lab::PathCondition::standby;
}

}  // namespace

Result<void> check_fault(const lab::Fault& fault, size_t hcas) {
    return rig_of(hcas).admits(fault);
}

Result<void> fit_to_program(lab::Scenario& scenario, size_t hcas) {
    return lab::fit_to_rig_and_warn(scenario, rig_of(hcas));
}

Trial::Trial(EventLoop& loop, std::span<const std::unique_ptr<LentHca>> hcas,
             const lab::ExperimentOptions& options, lab::Player::Inject inject)
    : loop_(loop), hcas_(hcas), seed_(options.seed), recorder_(loop.now()) {
    if (options.scenario) {
        log::info("scenario {} starts, with seed {}", options.scenario->name, seed_);
        player_.emplace(loop, *options.scenario, seed_, std::move(inject));
    }
}

void Trial::observe() {
    // A program's peers cannot be probed, so an HCA is taken at its word.
    observation_.asked_at = player_ ? player_->asked_at() : std::nullopt;
    observation_.paths.clear();
    for (const std::unique_ptr<LentHca>& hca : hcas_) {
        observation_.paths.push_back({.id = hca->name(),
                                      .hca = hca->name(),
                                      .condition = condition_of(*hca),
                                      .bytes = hca->bytes_moved(),
                                      .has_answered = true});
    }
    recorder_.observe(observation_, loop_.now());
    if (is_playing()) {
        player_->advance(observation_, recorder_.recording().workload_writes);
    }
}

void Trial::note_activity(const host::lending::Activity& activity) {
    recorder_.note_requests(
        {activity.requests, activity.errors, activity.total_latency, activity.longest_latency},
        activity.writes, loop_.now());
}

void Trial::note_program_ended() {
    if (player_) {
        player_->note_workload_ended();
    }
}

lab::Report Trial::report() const {
    lab::Report report{
        .seed = seed_, .started_at = started_at_, .recording = recorder_.recording()};
    report.recording.has_disk = false;
    if (player_) {
        report.scenario = player_->scenario().name;
        report.title = player_->scenario().title;
        report.outcomes = player_->outcomes(report.recording);
    }
    return report;
}

}  // namespace twinpath::exec
