#pragma once

#include "tools/exec/lent_hca.hpp"
#include "tools/lab/experiment.hpp"

namespace twinpath::exec {

// Refuses what cannot be done to the HCAs of a program.
Result<void> check_fault(const lab::Fault& fault, size_t hcas);
// Also drops such faults where a step has a choice.
Result<void> fit_to_program(lab::Scenario& scenario, size_t hcas);

// Plays a scenario on a program's HCAs, and records the run. Each HCA counts as one path, and each
// work request as one request.
class Trial : Pinned {
public:
    // Its clock starts now. `hcas` outlive it.
    Trial(EventLoop& loop, std::span<const std::unique_ptr<LentHca>> hcas,
          const lab::ExperimentOptions& options, lab::Player::Inject inject);

    // Call it after every pass of the loop.
    void observe();
    void note_fault(const lab::Fault& fault) { recorder_.note_fault(fault, loop_.now()); }
    void note_activity(const host::lending::Activity& activity);
    void note_program_ended();

    bool has_steps_left() const { return is_playing() && !player_->is_endless(); }
    lab::Report report() const;

private:
    bool is_playing() const { return player_ && !player_->is_finished(); }

    EventLoop& loop_;
    std::span<const std::unique_ptr<LentHca>> hcas_;
    uint64_t seed_;
    std::chrono::system_clock::time_point started_at_ = std::chrono::system_clock::now();
    lab::Observation observation_;
    lab::Recorder recorder_;
    std::optional<lab::Player> player_;
};

}  // namespace twinpath::exec
