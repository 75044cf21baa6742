#include "hca_emu/rc/congestion.hpp"

namespace twinpath::emu {
namespace {

// DCQCN's, which is what a hardware sender expects.
constexpr Duration kShortestCnpInterval = 50us;

constexpr Duration kThrottleTick = 1ms;
// In packets a tick. The first CNP halves kUsualRate, which is about what a socket can send.
constexpr uint32_t kLeastRate = 4;
constexpr uint32_t kUsualRate = 256;
constexpr uint32_t kRateThatIsNoLimit = 2048;
// A quiet tick adds this share, so a halving is made good in six.
constexpr uint32_t kRecoveryDivisor = 8;

}  // namespace

void CongestionNotifier::on_marked_packet() {
    ++engine_.counters.ecn_marked_packets;
    const Instant now = engine_.scheduler.now();
    if (now >= next_allowed_ &&
        engine_.port.send(peer_, {.operation = wire::Operation::congestion_notification,
                                  .destination = theirs_})) {
        ++engine_.counters.cnps_sent;
        next_allowed_ = now + kShortestCnpInterval;
    }
}

// The CNPs of one tick tell of packets that left before the rate fell, so they count as one.
void Throttle::on_notification() {
    catch_up();
    if (packets_per_tick_ == kUnlimited) {
        packets_per_tick_ = kUsualRate;
        tick_end_ = scheduler_.now() + kThrottleTick;
    }
    if (!std::exchange(has_slowed_this_tick_, true)) {
        packets_per_tick_ = std::max(packets_per_tick_ / 2, kLeastRate);
    }
}

bool Throttle::has_spent_tick() {
    catch_up();
    if (packets_per_tick_ == kUnlimited || sent_this_tick_ < packets_per_tick_) {
        return false;
    }
    next_tick_.arm_at(tick_end_);
    return true;
}

void Throttle::catch_up() {
    for (; packets_per_tick_ != kUnlimited && tick_end_ <= scheduler_.now();
         tick_end_ += kThrottleTick) {
        sent_this_tick_ = 0;
        if (!std::exchange(has_slowed_this_tick_, false)) {
            packets_per_tick_ += packets_per_tick_ / kRecoveryDivisor + 1;
        }
        if (packets_per_tick_ >= kRateThatIsNoLimit) {
            packets_per_tick_ = kUnlimited;
        }
    }
}

}  // namespace twinpath::emu
