#pragma once

#include <deque>

#include "transport/io/page_buffer.hpp"
#include "transport/io/scheduler.hpp"
#include "transport/srp/information_units.hpp"
#include "transport/srp/login.hpp"
#include "transport/verbs/device.hpp"

namespace twinpath::srp {

struct ChannelOptions {
    Endpoint portal;
    Nexus nexus;
    Epoch epoch{};
    uint32_t queue_depth = 128;
    uint32_t max_iu = kImmediateOffset + 8 * kKiB;
    verbs::Mtu max_mtu = verbs::Mtu::b32768;  // the route lowers it
    Duration connect_timeout = 1s;
    // For the target's queue pair. Linux takes about as long to begin tearing a connection down.
    uint8_t ack_timeout_code = 14;  // 67 ms
    bool is_sole_target = false;    // as in LoginRequest
    bool carries_data = false;      // which a login that only fences does not
};

struct ChannelFailure {
    Error error;
    std::optional<LoginReject> reject;
    std::optional<verbs::RejectReason> connection_reject;
};

// Only on_closed() may destroy the channel. The others end it with close().
class ChannelObserver {
public:
    virtual void on_logged_in() = 0;
    virtual void on_response(const Response& /*response*/) {}
    virtual void on_async_event(Lun /*lun*/, ConstBytes /*sense*/) {}
    // A batch of completions is done, so there may be room to send again.
    virtual void on_progress() {}
    // The queue pair is in the error state: it will touch no memory again.
    virtual void on_closed(const ChannelFailure& failure) = 0;

protected:
    ~ChannelObserver() = default;
};

// The initiator's end of one SRP login: its queue pair, message buffers and credits.
class InitiatorChannel final : verbs::ConnectionObserver, Pinned {
public:
    static Result<std::unique_ptr<InitiatorChannel>> open(Scheduler& scheduler,
                                                          verbs::Context& context,
                                                          const ChannelOptions& options,
                                                          ChannelObserver& observer);

    // Stops the queue pair now, and calls on_closed() from the scheduler.
    void close(Error reason);

    bool is_open() const { return state_ == State::open; }
    // What the target granted, within what we asked for. Valid from on_logged_in().
    const LoginResponse& login() const { return login_; }
    verbs::ProtectionDomain& protection_domain() { return *domain_; }
    // Null if commands name their own buffers. It has a loan for each.
    verbs::Staging* staging() const { return queue_pair_->staging(); }
    // Only while open.
    std::optional<verbs::ConnectionName> connection_name() const {
        return connection_ ? connection_->name() : std::nullopt;
    }
    verbs::QueuePairStatus queue_pair_status() const { return queue_pair_->query(); }
    std::optional<size_t> max_invited_bytes() const { return queue_pair_->max_invited_bytes(); }

    int32_t credits() const { return credits_; }
    // One credit is kept back from commands, so that a stuck one can always be aborted.
    size_t room_for_commands() const;
    bool can_send_command() const { return room_for_commands() > 0; }
    bool can_send_task_management() const { return can_send(1); }
    // The message is padded with zeros to `min_size`.
    void send(Command command, size_t min_size = 0);
    void send(const TaskManagement& request);

    // A zero-length RDMA WRITE, which any target's HCA acknowledges. One is out at a time.
    void probe();
    // Gives what is unanswered another chance now.
    void resend() { queue_pair_->resend(); }
    Instant last_progress() const { return last_progress_; }
    // Since when we have heard nothing although an acknowledgement is due.
    std::optional<Instant> silent_since() const;
    // Whether something that was sent at or after `instant` has been acknowledged.
    bool has_answered_since(Instant instant) const { return answered_send_time_ >= instant; }

private:
    enum class State { connecting, open, closed };

    InitiatorChannel(Scheduler& scheduler, const ChannelOptions& options,
                     ChannelObserver& observer);

    Result<void> create_queues(verbs::Context& context);
    Result<void> connect(verbs::Context& context);
    void on_established(ConstBytes private_data) override;
    void on_connect_failed(const verbs::ConnectFailure& failure) override;
    void on_disconnected() override;

    void drain_completions();
    void complete(const verbs::Completion& completion);
    void receive(ConstBytes iu);
    void add_credits(int32_t delta);
    Result<void> post_receive(size_t slot);

    bool can_send(int32_t credits_needed) const;
    size_t next_send_offset() const;
    Bytes next_send_buffer();
    void post_next_send_buffer(size_t length);
    void post(verbs::SendRequest request);
    void send_replies();

    Scheduler& scheduler_;
    ChannelOptions options_;
    ChannelObserver& observer_;
    State state_ = State::connecting;
    LoginResponse login_;
    ChannelFailure failure_;
    Deferred report_closed_;

    size_t slot_count_;
    PageBuffer send_memory_;
    PageBuffer receive_memory_;
    std::unique_ptr<verbs::ProtectionDomain> domain_;
    verbs::MemoryRegion send_region_;
    verbs::MemoryRegion receive_region_;
    std::unique_ptr<verbs::CompletionQueue> completions_;
    std::unique_ptr<verbs::QueuePair> queue_pair_;
    std::unique_ptr<verbs::Connection> connection_;

    int32_t credits_ = 0;
    // Sends complete in order, so their buffers form a ring. A response may overtake the
    // completion of its command's send, which is why the ring is apart from the tags.
    uint64_t sends_posted_ = 0;
    uint64_t sends_completed_ = 0;
    bool probe_outstanding_ = false;
    std::deque<std::variant<CreditResponse, AsyncEventResponse>> replies_;

    Instant last_progress_;
    Instant waiting_since_;
    Instant answered_send_time_ = Instant::min();
};

}  // namespace twinpath::srp
