#pragma once

#include "hca_emu/rc/flow_control.hpp"

namespace twinpath::emu {

// Decides when a responder sends a NAK for a gap in the PSNs.
//
// The standard has it send one. If that is lost, or the first packet that is sent again, hardware
// waits for its whole ACK timeout. So a NAK that had no effect is repeated, but only a few times,
// as each uses up one of the requester's retries.
class GapReporter : Pinned {
public:
    GapReporter(Scheduler& scheduler, Counters& counters, std::function<void()> send_nak);

    // For a peer that soon sends again by itself.
    void never_repeat() { most_repeats_ = 0; }
    uint64_t gaps() const { return gaps_; }

    // A packet from beyond the one that is expected.
    void on_early(verbs::Psn psn);
    // An RNR NAK has asked for the expected packet, so those behind it are no gap.
    void on_not_ready();
    void on_accepted() {
        if (state_ != State::in_sequence) [[unlikely]] {
            close_gap();
        }
    }
    void stop() { repeat_.cancel(); }

private:
    enum class State { in_sequence, reported, not_ready };

    static constexpr unsigned kMostRepeats = 3;

    void repeat();
    void await_effect();
    void close_gap();

    Scheduler& scheduler_;
    Counters& counters_;
    std::function<void()> send_nak_;
    unsigned most_repeats_ = kMostRepeats;
    State state_ = State::in_sequence;
    uint64_t gaps_ = 0;

    verbs::Psn latest_;
    Instant reported_at_;
    unsigned repeats_ = 0;
    RetransmitTimeout patience_;  // from how long earlier gaps took to close
    Timer repeat_;
};

}  // namespace twinpath::emu
