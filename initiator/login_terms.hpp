#pragma once

#include "transport/srp/initiator_channel.hpp"

namespace twinpath::initiator {

// What a path asks for at its next login. It starts from what was configured, and yields as far as
// the target and the route need.
class LoginTerms {
public:
    LoginTerms(const srp::ChannelOptions& configured, const verbs::DeviceAttributes& device);

    void apply_to(srp::ChannelOptions& options) const;
    // Set while the MTU is below the route's for lack of a better way through.
    bool has_avoided_loss() const { return has_avoided_loss_; }

    // Returns whether a smaller request may pass where that one was refused.
    bool yield_to(const srp::ChannelFailure& failure, verbs::Mtu port_mtu);
    // The buffers for commands, which are most of what a login pins, did not fit.
    void yield_to_lack_of_memory();
    // In a scan, and under a login that had passed its scan.
    void note_lost_packets_of(verbs::Mtu mtu);
    void note_stuck_data(verbs::Mtu mtu);
    // Returns whether the present login has the target resend too soon.
    bool suit_round_trip(Duration round_trip);
    // The next login may reach another target, or take another route.
    void start_over();

private:
    const verbs::Mtu configured_mtu_;
    const uint32_t configured_iu_;
    const uint8_t least_ack_timeout_code_;
    verbs::Mtu mtu_ = configured_mtu_;
    uint32_t iu_ = configured_iu_;
    uint8_t ack_timeout_code_ = least_ack_timeout_code_;
    bool has_avoided_loss_ = false;
    std::optional<verbs::Mtu> stuck_at_;
};

}  // namespace twinpath::initiator
