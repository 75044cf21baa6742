#pragma once

#include <functional>

#include "transport/io/time.hpp"
#include "transport/verbs/handle.hpp"
#include "transport/verbs/staging.hpp"
#include "transport/verbs/work.hpp"

namespace twinpath::verbs {

// Wakes a program that waits in poll() instead of on the provider's scheduler.
class CompletionChannel : public Handle {
public:
    // Readable while an event waits.
    virtual int file_descriptor() const = 0;
    // The consumer context of the next CQ that woke. Never blocks.
    virtual std::optional<ConsumerContext> take_event() = 0;

protected:
    using Handle::Handle;
};

struct CompletionQueueOptions {
    uint32_t capacity = 0;
    ConsumerContext consumer_context = nullptr;
    // An armed CQ wakes through one of these two.
    std::function<void(ConsumerContext)> on_wake;
    CompletionChannel* channel = nullptr;
};

enum class WakeOn { any, solicited };

// Overrunning a CQ raises cq_overrun and puts its queue pairs in the error state.
class CompletionQueue : public Handle {
public:
    // Returns how many entries it filled in. Destroying a queue pair removes its entries.
    virtual size_t poll(std::span<Completion> completions) = 0;
    // Asks for one wake-up, by the next completion to arrive. An error counts as solicited.
    virtual void arm(WakeOn condition) = 0;
    // Keeps the entries, and refuses a capacity too small for them. Only on the emulated HCA.
    virtual Result<void> resize(uint32_t capacity);

protected:
    using Handle::Handle;
};

struct SharedReceiveQueueOptions {
    uint32_t depth = 0;
    uint32_t max_segments = 1;
    ConsumerContext consumer_context = nullptr;
};

class SharedReceiveQueue : public Handle {
public:
    virtual Result<void> post_receive(const ReceiveRequest& request) = 0;
    // Raises srq_limit_reached, once, when fewer than `limit` requests are left.
    virtual Result<void> arm_limit(uint32_t limit) = 0;

protected:
    using Handle::Handle;
};

enum class QpType { reliable_connection, unreliable_datagram };
enum class QpState { reset, init, ready_to_receive, ready_to_send, error };
std::string_view describe(QpState state);

struct QueuePairOptions {
    QpType type = QpType::reliable_connection;
    CompletionQueue* send_completions = nullptr;
    CompletionQueue* receive_completions = nullptr;
    SharedReceiveQueue* shared_receives = nullptr;
    uint32_t send_depth = 0;
    uint32_t receive_depth = 0;
    uint32_t max_segments = 1;
    uint32_t max_inline_bytes = 0;
    ConsumerContext consumer_context = nullptr;
    // Of its Staging. Each needs two entries of the send CQ, which polling does not show.
    uint32_t max_loans = 0;
};

// As a retry count: never give up.
constexpr uint8_t kRetryForever = 7;

struct InitAttributes {
    Flags<Access> remote_access{Access::remote_read, Access::remote_write, Access::remote_atomic};
    QKey queue_key{};  // UD
};

// A UD queue pair ignores these.
struct ReceiveAttributes {
    IpAddress peer;
    QpNumber peer_queue_pair{};
    Psn expected_psn;
    Mtu mtu = Mtu::b1024;
    uint8_t responder_resources = 1;  // READs and atomics served at once
    uint8_t rnr_timer_code = 12;      // 0.64 ms
    // Whether an ACK may wait for more messages. That saves packets, and delays completions.
    bool gathers_acks = true;
};

struct SendAttributes {
    Psn first_psn;
    uint8_t initiator_depth = 1;    // READs and atomics outstanding at once
    uint8_t ack_timeout_code = 14;  // 4.096 us << code
    uint8_t retry_count = kRetryForever;
    uint8_t rnr_retry_count = kRetryForever;
    // Makes a `retry_count` of 7 mean seven, as it does on hardware.
    bool always_gives_up = false;
};

// How a queue pair checks the ICRC of what it receives; see docs/architecture.md.
enum class IcrcCheck { exact, solved, by_device, none };
std::string_view describe(IcrcCheck check);

// The peer keeps sending one request again, so it, or the answer to it, does not get through.
struct Repeats {
    uint32_t count = 0;
    Instant first;
    Instant latest;
};

struct QueuePairStatus {
    QpState state = QpState::reset;
    Mtu mtu = Mtu::b1024;
    IcrcCheck icrc_check = IcrcCheck::by_device;
    uint64_t retransmitted_packets = 0;

    // The rest stay zero unless the provider can tell.
    // When the peer last acknowledged or sent something new.
    Instant last_progress;
    // The shortest of late.
    Duration round_trip{};
    // Both ways. A gap is a run of packets that a later one showed to be lost.
    uint64_t delivered_packets = 0;
    uint64_t gaps = 0;
    Repeats repeats;
    // Packets of mixed sizes share a system call.
    bool bundles_packets = false;
};

// Transitions run reset, init, ready_to_receive, ready_to_send, and from anywhere to error or
// reset. One that is refused changes nothing. Connecting makes them for you.
class QueuePair : public Handle {
public:
    virtual QpNumber number() const = 0;
    virtual QueuePairStatus query() const = 0;

    virtual Result<void> move_to_init(const InitAttributes& attributes) = 0;
    virtual Result<void> move_to_ready_to_receive(const ReceiveAttributes& attributes) = 0;
    virtual Result<void> move_to_ready_to_send(const SendAttributes& attributes) = 0;
    // Replaces what earlier transitions set, and keeps the state. Only on the emulated HCA.
    virtual Result<void> adjust(const InitAttributes& attributes, uint8_t rnr_timer_code);
    // Flushes all posted work, and all that is posted later.
    virtual void move_to_error() = 0;
    // Discards posted work without completions. Those that have not been polled may go too.
    virtual void move_to_reset() = 0;

    // Work posted in one pass of the loop is sent as one batch. A slot of the send queue is free
    // again once its request, or a later signalled one, has completed.
    virtual Result<void> post_send(const SendRequest& request) = 0;
    // Whether post_send() would take it after `earlier` others. Only on the emulated HCA.
    virtual Result<void> check_send(const SendRequest& request, size_t earlier) const;
    // Allowed from init onwards.
    virtual Result<void> post_receive(const ReceiveRequest& request) = 0;
    // Sends the oldest unanswered packet again now, if the provider can.
    virtual void resend() {}
    // The most data that the peer should be asked to send or write at once, if more could be lost.
    // It changes as the HCA's other connections come and go.
    virtual std::optional<size_t> max_invited_bytes() const { return std::nullopt; }
    // Null unless the device stages data and max_loans is given. It ends with a reset.
    virtual Staging* staging() { return nullptr; }

protected:
    using Handle::Handle;
};

}  // namespace twinpath::verbs
