#pragma once

#include "hca_emu/rc/congestion.hpp"
#include "hca_emu/rc/flow_control.hpp"
#include "hca_emu/work_queues.hpp"

namespace twinpath::emu {

// The half of a reliable connection that carries out the send queue, with go-back-N recovery.
//
// Packets are numbered from zero in 64 bits, and only the wire sees PSNs. A READ takes one number
// for each response. At all times acknowledged_ <= next_ <= never_sent_, and acknowledged_ lies
// in the oldest work request.
class Requester : Pinned {
public:
    Requester(WorkQueues& queues, const verbs::ReceiveAttributes& path,
              const verbs::SendAttributes& attributes, bool peer_is_twinpath);

    bool can_fetch() const { return attributes_.initiator_depth > 0; }
    void add_to(verbs::QueuePairStatus& status) const;

    void on_posted(SendWork& work);
    void on_response(const wire::Packet& packet);
    void slow_down() { throttle_.on_notification(); }
    void resend();
    // For good.
    void stop();

private:
    enum class Phase {
        sending,
        probing,      // after a timeout or an RNR wait: little is sent until something is answered
        rnr_waiting,  // the peer has no receive buffer
        stopped,
    };

    struct TimedPacket {
        uint64_t number = 0;
        Instant sent;
        bool was_resent = false;
    };

    SendOutcome send_one();
    SendOutcome finish_locally(const SendWork& work);
    SendOutcome send_data(SendWork& work);
    SendOutcome send_fetch(const SendWork& work);
    void on_sent(const SendWork& work, uint32_t packets, bool will_be_answered);
    uint32_t window() const;
    uint32_t end_of_chunk(const SendWork& work, uint32_t index) const;

    void on_nak(uint8_t syndrome, uint64_t number);
    void on_rnr_nak(uint8_t timer_code, uint64_t number);
    void on_fatal_nak(verbs::WorkStatus status, uint64_t number);
    void on_fetched(const wire::Packet& packet, uint64_t number);
    bool acknowledge_up_to(uint64_t end);
    void advance_to(uint64_t end);

    void on_loss_reported();
    bool starts_recovery();
    void take_round_trip(Instant now);
    void send_beacon();
    void go_back();
    void resume_from_acknowledged();
    void update_share_of_link();
    void watch_for_silence();
    Duration time_to_wait() const;
    void on_timer();
    void fail(verbs::WorkStatus status);

    verbs::Psn psn_of(uint64_t number) const;

    WorkQueues& queues_;
    Ring<SendWork>& sends_;
    Engine& engine_;
    const verbs::ReceiveAttributes path_;
    const verbs::SendAttributes attributes_;
    const bool peer_is_twinpath_;
    const std::optional<Duration> patience_;  // with silence
    CongestionWindow window_;
    const uint32_t chunk_packets_;
    RetransmitTimeout timeout_;
    RecentRoundTrip round_trip_;
    Phase phase_ = Phase::sending;

    uint64_t acknowledged_ = 0;
    uint64_t next_ = 0;
    uint64_t never_sent_ = 0;
    uint64_t unassigned_ = 0;
    uint64_t next_work_;  // the position in the send queue of the request that holds next_
    uint32_t fetches_in_flight_ = 0;
    uint32_t sent_since_ack_request_ = 0;

    std::optional<uint64_t> went_back_to_;
    uint64_t recovered_at_ = 0;
    std::optional<TimedPacket> timed_packet_;
    Instant waiting_since_;
    Instant last_progress_;
    Duration silence_{};
    uint8_t rnr_retries_ = 0;
    uint64_t retransmitted_packets_ = 0;
    uint64_t gaps_ = 0;

    Sender sender_;
    Throttle throttle_;
    Timer timer_;
};

}  // namespace twinpath::emu
