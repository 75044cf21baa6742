#pragma once

#include "hca_emu/port.hpp"

// RoCE assumes a network that loses nothing. UDP is not one, so a sender has to restrain itself.
namespace twinpath::emu {

// A requester asks for at most this many READ responses in one request.
constexpr uint32_t kReadChunkPackets = 64;

// How many packets a requester may have in flight, counting the READ responses that it awaits.
class CongestionWindow : Pinned {
public:
    CongestionWindow(Port& port, verbs::Mtu mtu);
    ~CongestionWindow() { set_busy(false); }

    // What the link can take, were there no loss and no other requester.
    uint32_t capacity() const { return capacity_; }
    uint32_t size() const;

    void set_busy(bool busy);
    void on_delivered(uint64_t packets);
    void on_loss();
    // Silence for this long is taken for a loss, until a round trip is seen to take longer.
    void on_silence(Duration waited);
    void on_round_trip(Duration sample);

private:
    struct Guess {
        Duration waited{};
        uint32_t size_before = 0;
    };

    void halve();

    Port& port_;
    uint32_t capacity_;
    uint32_t size_;
    uint64_t delivered_ = 0;  // since it last grew
    bool busy_ = false;
    std::optional<Guess> guess_;
};

// How long to wait for an answer before sending again, from measured round trips.
class RetransmitTimeout {
public:
    static constexpr Duration kShortest = 4ms;

    Duration get() const { return current_; }

    void on_round_trip(Duration sample);
    // The answer to a packet that was sent again, timed from its first copy. The next packet is
    // given longer than that, so that a path which has slowed down can be measured.
    void on_ambiguous_round_trip(Duration most);
    void on_progress() { timeouts_ = 0; }
    // Lasts until the next measurement.
    void back_off();
    void end_back_off();

private:
    std::optional<Duration> mean_;
    Duration deviation_{};
    Duration current_ = kShortest;
    unsigned timeouts_ = 0;  // in a row
};

// The shortest of the latest round trips. That is the way's own: longer ones have waited for a core
// or behind other packets.
class RecentRoundTrip {
public:
    Duration get() const { return std::min(in_this_period_, in_last_period_); }
    void on_round_trip(Duration sample, Instant now);

private:
    std::optional<Instant> period_began_;
    Duration in_this_period_{};
    Duration in_last_period_{};
};

// Counts how often a peer goes back to one PSN. Each time it sends a run of rising PSNs.
class RepeatCounter {
public:
    const verbs::Repeats& repeats() const { return repeats_; }

    void on_unexpected(verbs::Psn psn, Instant now);
    void on_progress() { repeats_.count = 0; }

private:
    verbs::Repeats repeats_;
    verbs::Psn start_;
    verbs::Psn previous_;
};

// Spreads out the responses to long READs. A requester such as Linux asks for megabytes at once,
// and acknowledges none of it: the only sign of loss is that it asks again.
class ReadPacer {
public:
    // When the next packet may go, if not now.
    std::optional<Instant> must_wait_until(Instant now);
    void on_sent();
    // Returns whether it slowed down.
    bool on_repeated_read(Instant now);

private:
    static constexpr uint32_t kInitialRate = 256;

    uint32_t packets_per_tick_ = kInitialRate;
    uint32_t sent_this_tick_ = 0;
    uint32_t sent_at_this_rate_ = 0;
    Instant tick_end_;
    Instant next_slowdown_;
    bool has_paced_ = false;
};

}  // namespace twinpath::emu
