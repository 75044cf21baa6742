#pragma once

#include "mpio/disk/dispatcher.hpp"
#include "mpio/disk/retry.hpp"

namespace twinpath::mpio {

// Takes each command back from its path, and carries out what judge() decides.
class OutcomeHandler : Pinned {
public:
    OutcomeHandler(const DiskParts& disk, Dispatcher& dispatcher)
        : disk_(disk), dispatcher_(dispatcher) {}

    void persevere_until(Instant end) { perseveres_until_ = end; }
    // From a command's timeout until the next command succeeds.
    bool is_timing_out() const { return is_timing_out_; }
    void on_outcome(Fragment& fragment, const initiator::Outcome& outcome);

private:
    void learn_from(DiskPath& path, const initiator::Outcome& outcome);
    void follow(const Verdict& verdict, Fragment& fragment);
    void on_command_done(Fragment& fragment);

    DiskParts disk_;
    Dispatcher& dispatcher_;
    Instant perseveres_until_;
    bool is_timing_out_ = false;
};

}  // namespace twinpath::mpio
