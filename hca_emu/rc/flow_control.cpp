#include "hca_emu/rc/flow_control.hpp"

namespace twinpath::emu {
namespace {

constexpr uint32_t kSmallestWindow = 4;
constexpr uint32_t kLargestWindow = 2048;
// A window grows by one packet a round trip, and a large one faster than that.
constexpr uint32_t kMostPacketsPerGrowth = 32;

constexpr Duration kPacingTick = 1ms;
constexpr uint32_t kSlowestRate = 4;
constexpr uint32_t kFastestRate = 4096;
// A loss can cost Linux its whole ACK timeout, so back off hard and come back slowly.
constexpr uint32_t kSlowdownFactor = 4;
constexpr uint32_t kPacketsPerSpeedUp = 2048;
// One loss makes the requester repeat all of its READs.
constexpr Duration kOneLoss = 20ms;

}  // namespace

CongestionWindow::CongestionWindow(Port& port, verbs::Mtu mtu)
    : port_(port),
      capacity_(static_cast<uint32_t>(std::clamp<size_t>(
          port.link().receive_capacity() / to_underlying(mtu), kSmallestWindow, kLargestWindow))),
      size_(capacity_) {}

uint32_t CongestionWindow::size() const {
    const uint32_t sharers = port_.busy_requesters() + (busy_ ? 0 : 1);
    return std::clamp(capacity_ / sharers, kSmallestWindow, size_);
}

void CongestionWindow::set_busy(bool busy) {
    if (busy == std::exchange(busy_, busy)) {
        return;
    }
    if (busy) {
        port_.add_busy_requester();
    } else {
        port_.remove_busy_requester();
    }
}

void CongestionWindow::on_delivered(uint64_t packets) {
    if (size_ == capacity_) {
        return;
    }
    delivered_ += packets;
    const uint32_t per_growth = std::min(size_, kMostPacketsPerGrowth);
    size_ = static_cast<uint32_t>(std::min<uint64_t>(size_ + delivered_ / per_growth, capacity_));
    delivered_ %= per_growth;
}

void CongestionWindow::on_loss() {
    size_ = std::max(size() / 2, kSmallestWindow);
    delivered_ = 0;
}

// The estimator of RFC 6298.
void RetransmitTimeout::on_round_trip(Duration sample) {
    sample = std::min(sample, kLongest);
    if (mean_) {
        deviation_ += (std::chrono::abs(sample - *mean_) - deviation_) / 4;
        *mean_ += (sample - *mean_) / 8;
    } else {
        deviation_ = sample / 2;
        mean_ = sample;
    }
    end_back_off();
}

void RetransmitTimeout::end_back_off() {
    const Duration mean = mean_.value_or(Duration::zero());
    current_ = std::clamp(mean + std::max(4 * deviation_, mean / 2), kShortest, kLongest);
}

std::optional<Instant> ReadPacer::must_wait_until(Instant now) {
    if (now >= tick_end_) {
        tick_end_ = now + kPacingTick;
        sent_this_tick_ = 0;
    }
    if (sent_this_tick_ < packets_per_tick_) {
        return std::nullopt;
    }
    return tick_end_;
}

void ReadPacer::on_sent() {
    has_paced_ = true;
    ++sent_this_tick_;
    if (++sent_at_this_rate_ == kPacketsPerSpeedUp) {
        sent_at_this_rate_ = 0;
        packets_per_tick_ = std::min(packets_per_tick_ + 1, kFastestRate);
    }
}

bool ReadPacer::on_repeated_read(Instant now) {
    if (!has_paced_ || now < next_slowdown_) {
        return false;
    }
    next_slowdown_ = now + kOneLoss;
    sent_at_this_rate_ = 0;
    packets_per_tick_ = std::max(packets_per_tick_ / kSlowdownFactor, kSlowestRate);
    return true;
}

}  // namespace twinpath::emu
