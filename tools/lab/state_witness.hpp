#pragma once

#include <map>
#include <set>

#include "tools/lab/observation.hpp"
#include "tools/lab/scenario.hpp"

namespace twinpath::lab {

// Tells a state that is so from one that is left over because nobody has noticed a fault, or its
// end, yet.
class StateWitness {
public:
    // Longer than a failed path takes to return once nothing is wrong with it.
    static constexpr Duration kTimeToNoticeMending = 1500ms;

    explicit StateWitness(const Scenario& scenario);

    void observe(const Observation& observation);
    void note_fault(const Fault& fault, Instant now);

    // From now on, only answers to what is sent later count.
    void ask(Instant now);
    void stop_asking() { asked_at_.reset(); }
    std::optional<Instant> asked_at() const { return asked_at_; }

    // What is missing before the state, which the observation shows, can be believed. Empty if
    // nothing is.
    std::string_view doubt(const StateExpectation& expectation, const Observation& observation,
                           Instant now);

private:
    struct Subject {
        std::string_view state;
        // Of the latest mending, unless the state has changed since.
        std::optional<Instant> mended_at;
    };

    std::map<std::string, Subject> subjects_;
    // Logins at a target that is on its way out, and may still answer for a moment.
    std::set<std::string, std::less<>> doomed_paths_;
    bool is_target_ending_ = false;
    // A port answers probes in any access state. Only a command finds that out.
    bool has_access_changed_ = false;
    std::optional<Instant> asked_at_;
    std::optional<uint64_t> bytes_when_answered_;
};

}  // namespace twinpath::lab
