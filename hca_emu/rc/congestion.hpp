#pragma once

#include "hca_emu/engine.hpp"

// RoCEv2's congestion management. A switch marks a packet that it had to queue, the receiver tells
// the sender by a congestion notification packet (CNP), and the sender slows down.
namespace twinpath::emu {

// The receiver's part.
class CongestionNotifier {
public:
    CongestionNotifier(Engine& engine, const verbs::ReceiveAttributes& path)
        : engine_(engine), peer_(path.peer), theirs_(path.peer_queue_pair) {}

    void on_marked_packet();

private:
    Engine& engine_;
    IpAddress peer_;
    verbs::QpNumber theirs_;
    Instant next_allowed_ = Instant::min();
};

// The sender's part: a rate that CNPs halve, and that grows in their absence until it is no limit.
class Throttle : Pinned {
public:
    // It wakes `sender` when that may go on.
    Throttle(Scheduler& scheduler, Sender& sender)
        : scheduler_(scheduler), next_tick_(scheduler, [&sender] { sender.wake(); }) {}

    void on_notification();

    bool must_wait() { return packets_per_tick_ != kUnlimited && has_spent_tick(); }
    // Whether the next packet is the last before a wait.
    bool is_about_to_wait() const { return sent_this_tick_ + 1 == packets_per_tick_; }
    void on_sent() { sent_this_tick_ += packets_per_tick_ != kUnlimited ? 1 : 0; }
    void cancel() { next_tick_.cancel(); }

private:
    static constexpr uint32_t kUnlimited = 0;

    bool has_spent_tick();
    void catch_up();

    Scheduler& scheduler_;
    uint32_t packets_per_tick_ = kUnlimited;
    uint32_t sent_this_tick_ = 0;
    Instant tick_end_;
    bool has_slowed_this_tick_ = false;
    Timer next_tick_;
};

}  // namespace twinpath::emu
