#include "hca_emu/rc/flow_control.hpp"

namespace twinpath::emu {
namespace {

constexpr uint32_t kSmallestWindow = 4;
constexpr uint32_t kLargestWindow = 2048;
// A window grows by one packet a round trip, and a large one faster than that.
constexpr uint32_t kMostPacketsPerGrowth = 32;

constexpr Duration kLongestTimeout = 2s;
constexpr Duration kLongestBackOff = 64ms;
// The first resends come at a steady pace, by which the peer can soon tell that they are in vain.
constexpr unsigned kSteadyTimeouts = 8;
// An answer that was long in coming more likely shows an outage than a long way.
constexpr int kMostGrowthOnAmbiguity = 4;
constexpr Duration kRoundTripPeriod = 50ms;
// Repeats that arrive together were sent before any answer could be.
constexpr Duration kShortestRepeatInterval = 1ms;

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

void CongestionWindow::halve() {
    size_ = std::max(size() / 2, kSmallestWindow);
    delivered_ = 0;
}

void CongestionWindow::on_loss() {
    guess_.reset();
    halve();
}

void CongestionWindow::on_silence(Duration waited) {
    guess_ = guess_.value_or(Guess{waited, size_});
    halve();
}

void CongestionWindow::on_round_trip(Duration sample) {
    if (guess_ && sample > guess_->waited) {
        size_ = std::max(size_, guess_->size_before);
    }
    guess_.reset();
}

// The estimator of RFC 6298.
void RetransmitTimeout::on_round_trip(Duration sample) {
    sample = std::min(sample, kLongestTimeout);
    if (mean_) {
        deviation_ += (std::chrono::abs(sample - *mean_) - deviation_) / 4;
        *mean_ += (sample - *mean_) / 8;
    } else {
        deviation_ = sample / 2;
        mean_ = sample;
    }
    end_back_off();
}

void RetransmitTimeout::on_ambiguous_round_trip(Duration most) {
    const Duration longest = std::min(kMostGrowthOnAmbiguity * current_, kLongestTimeout);
    current_ = std::clamp(most * 3 / 2, current_, longest);
}

void RetransmitTimeout::back_off() {
    if (++timeouts_ >= kSteadyTimeouts && current_ < kLongestBackOff) {
        current_ = std::min(2 * current_, kLongestBackOff);
    }
}

void RetransmitTimeout::end_back_off() {
    const Duration mean = mean_.value_or(Duration::zero());
    current_ = std::clamp(mean + std::max(4 * deviation_, mean / 2), kShortest, kLongestTimeout);
}

void RecentRoundTrip::on_round_trip(Duration sample, Instant now) {
    if (period_began_ && now - *period_began_ < kRoundTripPeriod) {
        in_this_period_ = std::min(in_this_period_, sample);
        return;
    }
    const bool follows_on = period_began_ && now - *period_began_ < 2 * kRoundTripPeriod;
    in_last_period_ = follows_on ? in_this_period_ : sample;
    in_this_period_ = sample;
    period_began_ = now;
}

void RepeatCounter::on_unexpected(verbs::Psn psn, Instant now) {
    const bool goes_on = psn.ahead_of(std::exchange(previous_, psn)) > 0;
    if (repeats_.count > 0 && goes_on) {
        return;
    }
    if (std::exchange(start_, psn) != psn || repeats_.count == 0) {
        repeats_ = {1, now, now};
    } else if (now - repeats_.latest >= kShortestRepeatInterval) {
        ++repeats_.count;
        repeats_.latest = now;
    }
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
