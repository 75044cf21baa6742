#pragma once

#include "transport/io/scheduler_interface.hpp"

namespace twinpath::emu {

// Whether a connection's packets may travel in bundles. One lost datagram loses a whole bundle, and
// a small packet in one shares the fate of large ones, which would hide a wrong MTU. So at any
// sign of loss the connection goes back to plain packets for a while.
class Bundling {
public:
    explicit Bundling(const Scheduler& clock) : clock_(clock) {}

    void set_agreed(bool is_agreed) { allowed_from_ = is_agreed ? Instant::min() : kNever; }
    bool is_agreed() const { return allowed_from_ != kNever; }
    void on_sign_of_loss() { allowed_from_ = std::max(allowed_from_, clock_.now() + kPause); }
    bool is_allowed() const { return clock_.now() >= allowed_from_; }

private:
    static constexpr Instant kNever = Instant::max();
    // Longer than a requester waits between two resends.
    static constexpr Duration kPause = 100ms;

    const Scheduler& clock_;
    Instant allowed_from_ = kNever;
};

}  // namespace twinpath::emu
