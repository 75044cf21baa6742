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

private:
    Port& port_;
    uint32_t capacity_;
    uint32_t size_;
    uint64_t delivered_ = 0;  // since it last grew
    bool busy_ = false;
};

// How long to wait for an answer before sending again, from measured round trips.
class RetransmitTimeout {
public:
    static constexpr Duration kShortest = 4ms;
    static constexpr Duration kLongest = 64ms;

    Duration get() const { return current_; }

    void on_round_trip(Duration sample);
    // Lasts until the next measurement, so that a path that has slowed down can be measured.
    void back_off() { current_ = std::min(2 * current_, kLongest); }
    void end_back_off();

private:
    std::optional<Duration> mean_;
    Duration deviation_{};
    Duration current_ = kShortest;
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
