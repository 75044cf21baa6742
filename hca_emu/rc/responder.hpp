#pragma once

#include "hca_emu/rc/congestion.hpp"
#include "hca_emu/rc/gap_reporter.hpp"
#include "hca_emu/work_queues.hpp"

namespace twinpath::emu {

// The half of a reliable connection that carries out the peer's requests, each once and in order.
class Responder : Pinned {
public:
    Responder(WorkQueues& queues, const verbs::ReceiveAttributes& path,
              Flags<verbs::Access> remote_access);

    void add_to(verbs::QueuePairStatus& status) const;
    void adjust(Flags<verbs::Access> remote_access, uint8_t rnr_timer_code) {
        remote_access_ = remote_access;
        path_.rnr_timer_code = rnr_timer_code;
    }

    // Twinpath keeps to a window and resends early. Any other peer is taken for hardware.
    void note_peer(bool is_twinpath);
    std::optional<size_t> max_invited_bytes() const;

    void on_request(const wire::Packet& packet);
    void on_marked_packet();
    // Other packets are about to go, with which an ACK that is soon due travels for nothing.
    void hasten_ack();
    void slow_down() { throttle_.on_notification(); }
    // For good. What has been carried out is acknowledged first.
    void stop();

private:
    // A SEND or WRITE of which only some packets have come.
    struct Message {
        wire::Operation operation{};
        uint32_t received = 0;
        KeyedRange target;  // of a WRITE
    };

    // What is still to be sent in answer to a READ or an atomic.
    struct Reply {
        verbs::Psn psn;
        verbs::Psn end;
        KeyedRange source;
        std::optional<uint64_t> original_value;  // if it is an atomic
        bool is_repeat = false;
        bool is_paced = false;
        bool has_started = false;
    };

    struct AtomicResult {
        verbs::Psn psn;
        uint64_t original_value = 0;
    };

    enum class Answer { none, ack, sequence_nak, rnr_nak };

    struct Refusal {
        uint8_t syndrome = 0;
        verbs::Psn psn;
    };

    void on_expected(const wire::Packet& packet);
    bool is_in_order(const wire::Packet& packet) const;
    bool has_resources_for(const wire::Packet& packet) const;
    void on_send(const wire::Packet& packet);
    void on_write(const wire::Packet& packet);
    void on_read(const wire::Packet& packet);
    void on_atomic(const wire::Packet& packet);
    void on_duplicate(const wire::Packet& packet);
    std::optional<Reply> repeat_of(const wire::Packet& packet);
    Reply reply_to_read(const wire::Packet& packet) const;
    size_t count_replies(bool repeats) const;

    std::optional<Pieces> reach(const KeyedRange& range, verbs::Access wanted);
    void complete_receive(const wire::Packet& packet, verbs::Opcode opcode, uint32_t length);
    void accept_data(const wire::Packet& packet, const Message& message);
    void accept_fetch(const Reply& reply);
    void accept(verbs::Psn next, bool ends_message);
    void report_not_ready();
    void refuse(uint8_t syndrome);
    void fail(const Refusal& refusal);

    void owe(Answer answer);
    SendOutcome send_reply();
    SendOutcome abandon_reply();
    SendOutcome send_answer();
    bool send_acknowledge(uint8_t syndrome, verbs::Psn psn);

    WorkQueues& queues_;
    Engine& engine_;
    verbs::ReceiveAttributes path_;
    Flags<verbs::Access> remote_access_;

    verbs::Psn expected_;
    uint32_t message_number_ = 0;
    Instant last_progress_;
    uint64_t accepted_packets_ = 0;
    GapReporter gap_;
    RepeatCounter repeats_;
    std::optional<Message> message_;
    Answer owed_ = Answer::none;
    uint32_t unacknowledged_ = 0;  // packets
    std::vector<Reply> replies_;   // in PSN order
    Ring<AtomicResult> atomic_results_;
    bool is_stopped_ = false;
    std::optional<Refusal> refusal_;

    std::optional<InvitationShare> invitations_;
    CongestionNotifier notifier_;
    ReadPacer pacer_;
    Timer pacing_timer_;
    Timer lazy_ack_timer_;  // armed while an ACK is owed that may wait
    Sender reply_sender_;
    Sender answer_sender_;
    Throttle throttle_;
};

}  // namespace twinpath::emu
