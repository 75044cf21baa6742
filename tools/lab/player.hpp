#pragma once

#include <functional>
#include <map>

#include "tools/lab/judgement.hpp"
#include "tools/lab/state_witness.hpp"
#include "transport/io/random.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::lab {

// Takes a scenario's steps in order, and keeps the score.
class Player : Pinned {
public:
    using Done = std::function<void(const Result<void>&)>;
    // Calls back once, now or later, but not after the player has gone.
    using Inject = std::function<void(const Fault&, Done)>;

    Player(Scheduler& scheduler, Scenario scenario, uint64_t seed, Inject inject);

    // Call it after every pass of the loop. It has a timer, so that there is a pass when it needs
    // one. `writes` is how many have completed. Returns after each fault, for a fresh observation.
    void advance(const Observation& observation, uint64_t writes);
    // There will be no more writes to wait for.
    void note_workload_ended();

    // While an expectation waits to hear from the paths. The caller probes them.
    std::optional<Instant> asked_at() const { return witness_.asked_at(); }
    const Scenario& scenario() const { return scenario_; }
    bool is_finished() const { return is_finished_; }
    bool is_endless() const { return !scenario_.rounds; }

    // In the order of their lines.
    std::vector<Outcome> outcomes(const Recording& recording) const;

private:
    enum class Progress { waiting, done };

    Progress perform(const Injection& injection);
    Progress perform(const StateExpectation& expectation, const Observation& observation);
    Progress wait_for_writes(uint64_t writes);
    Progress wait_until(Instant time);
    void score(const Source& source, Outcome::Status status, const std::string& detail);
    void go_to_next_step();
    bool has_got_going(const Recording& recording) const;

    Scheduler& scheduler_;
    Scenario scenario_;
    Random random_;
    Inject inject_;
    StateWitness witness_;
    Timer wake_up_;

    bool is_finished_ = false;
    bool has_workload_ended_ = false;
    uint64_t round_ = 1;
    size_t step_ = 0;
    Instant round_start_;
    Instant last_step_end_;
    std::optional<Instant> step_start_;
    uint64_t writes_at_step_start_ = 0;
    enum class InjectionState { not_started, under_way, done } injection_{};
    std::map<size_t, Outcome> outcomes_;  // by line
};

}  // namespace twinpath::lab
