#pragma once

#include <deque>

#include "tools/target/scsi/device_server.hpp"
#include "tools/target/srp/buffer_pool.hpp"
#include "tools/target/srp/channel_queues.hpp"
#include "transport/io/events.hpp"

namespace twinpath::target {

// What all channels share.
struct Services {
    Scheduler& scheduler;
    events::Sink& events;
    const TargetOptions& options;
    DeviceServer& server;
    BufferPool& buffers;
    TargetCounters counters;
    uint32_t queue_depth = 0;
    uint32_t deepest_queue = 0;
};

struct Login {
    // Such a login gets no credits, and its initiator drops the connection at once.
    bool only_fences() const { return epoch && srp::only_fences(*epoch); }

    ChannelId id{};
    Port* port = nullptr;
    IpAddress peer;
    srp::LoginRequest request;
    std::optional<srp::Epoch> epoch;  // unless there is none, or the target ignores it
    Visitor visitor;
};

// One SRP channel. It outlives its connection for as long as it has tasks in execution.
// channel.cpp has the connection and its messages, and channel_tasks.cpp the life of a request.
class Channel final : verbs::ConnectionObserver, Pinned {
public:
    // `on_drained` is scheduled when the channel is closed and has no task left.
    Channel(Services& services, const Login& login, Deferred& on_drained);

    Result<void> accept(verbs::ConnectRequest& request, srp::OtherChannels other_channels);

    // Ends the connection. Tasks that have all their data run on, and nobody hears of them.
    void close(std::string_view reason);
    // Also aborts those, so that only the ones inside a store are left.
    void fence(std::string_view reason);
    // Sends T_LOGOUT, and then closes.
    void log_out();
    // Looks for changes to announce, and for credits that a fault held back.
    void refresh();

    const Login& login() const { return login_; }
    bool is_open() const { return state_ != State::closed; }
    bool is_drained() const { return !is_open() && slots_in_use_ == 0; }
    ChannelStatus status() const;

private:
    enum class State { accepted, established, logging_out, closed };

    // One request, from its arrival until the HCA has sent its response.
    struct Slot final : Task {
        enum class Phase {
            free,
            awaiting_buffer,
            fetching,    // in to_fetch_, then in on_the_wire_
            executing,   // with the device server
            sending,     // in to_send_
            managing,    // in managing_, until this channel's aborted tasks have ended
            aborting,    // in on_the_wire_, until the RDMA that it had posted is over
            responding,  // in to_answer_
            finishing,   // in on_the_wire_, until its response has been sent
        };

        Slot(Channel& owner, uint32_t position);

        void on_executed() override { channel.on_executed(*this); }
        void on_aborted() override { channel.on_aborted(*this); }

        Channel& channel;
        uint32_t index;
        Phase phase = Phase::free;
        uint32_t receive = 0;
        srp::Tag tag{};
        srp::DataBuffer remote;
        std::optional<srp::TaskManagement> management;
        std::optional<srp::ResponseCode> response_code;
        BufferLease lease;
        DataTransfer transfer;
        WorkNumber last_work{};
    };

    struct Arrival {
        uint32_t receive = 0;
        uint32_t length = 0;
    };

    void on_established(ConstBytes private_data) override;
    void on_connect_failed(const verbs::ConnectFailure& failure) override;
    void on_disconnected() override;

    void poll_completions();
    void on_completion(const verbs::Completion& completion);
    void run();
    void take_arrival(const Arrival& arrival);
    void take_reply(srp::Tag tag, uint32_t receive);
    void close_for_protocol_error(std::string_view reason);
    void repost_receive(uint32_t receive);
    void post_batch();
    void post_own_request();
    template <typename Message>
    WorkNumber send(const Message& message, uint32_t message_space);
    bool may_return_credits() const;
    int32_t take_credits();
    void on_tick();

    Slot* open_slot(srp::Tag tag, uint32_t receive);
    TaskRequest request_for(srp::Lun lun) const;
    void start_command(Slot& slot, const srp::Command& command);
    void refuse_malformed(Slot& slot);
    bool send_in_place(Slot& slot);
    void on_buffer_granted(Slot& slot);
    void execute(Slot& slot);
    void on_executed(Slot& slot);
    void start_sending(Slot& slot, const verbs::LocalSegment& data);
    void post_transfers(IntrusiveList<Slot>& queue, srp::DataDirection direction);
    void post_responses();
    void on_wire_done(Slot& slot);
    void respond(Slot& slot);
    void end_request(Slot& slot);
    void release(Slot& slot);
    void drop_unless_executing(Slot& slot);

    void start_management(Slot& slot, const srp::TaskManagement& request);
    void on_aborted(Slot& slot);
    void finish_abort(Slot& slot);
    void settle_management();

    Services& services_;
    Login login_;
    Deferred& on_drained_;
    State state_ = State::accepted;
    ItNexus* nexus_ = nullptr;
    uint32_t request_limit_;
    std::optional<uint16_t> immediate_offset_;
    bool sends_whole_pages_ = false;

    // The initiator has no more than `credits_granted_`. Those owed are for requests that ended.
    uint32_t credits_granted_;
    uint32_t credits_owed_ = 0;
    // The CRED_REQ or AER_REQ that awaits its reply.
    std::optional<srp::Tag> own_request_;
    uint64_t own_requests_ = 0;
    bool may_have_news_ = false;
    std::optional<WorkNumber> logout_;
    bool made_progress_ = false;
    // Counted in ticks, so that a stall of this process is one tick however long it lasts.
    uint32_t quiet_ticks_ = 0;

    uint32_t queue_depth_ = 0;
    uint32_t deepest_queue_ = 0;
    uint64_t commands_ = 0;
    IoCounters io_;

    BufferAccount account_;
    // A response may reach the initiator, and its credit be spent, before the HCA completes it.
    // So there are more slots than credits, and arrivals can wait for one.
    std::deque<Slot> slots_;
    size_t slots_in_use_ = 0;
    std::vector<Arrival> arrivals_;
    IntrusiveList<Slot> free_slots_;
    IntrusiveList<Slot> to_fetch_;
    IntrusiveList<Slot> to_send_;
    IntrusiveList<Slot> to_answer_;
    IntrusiveList<Slot> on_the_wire_;  // by `last_work`
    IntrusiveList<Slot> managing_;

    ChannelQueues queues_;
    Deferred work_;
    Timer tick_;
};

template <typename Message>
WorkNumber Channel::send(const Message& message, uint32_t message_space) {
    const RegisteredBytes space = queues_.message_space(message_space);
    const size_t size = srp::encode(message, space.bytes);
    return queues_.sends().add(verbs::Opcode::send, space.part(0, size).segment);
}

}  // namespace twinpath::target
