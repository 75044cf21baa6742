#pragma once

#include "tools/target/srp/channel_tasks.hpp"
#include "tools/target/srp/own_requests.hpp"

namespace twinpath::target {

// One SRP channel: its connection, and the messages that arrive on it. It outlives the connection
// for as long as it has tasks in execution.
class Channel final : verbs::ConnectionObserver, Pinned {
public:
    // `on_drained` is scheduled when the channel is closed, and may have no task left.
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
    bool is_drained() const { return tasks_.is_drained(); }
    bool has_only_barring_tasks() const { return tasks_.has_only_barring_tasks(); }
    ChannelStatus status() const;

private:
    enum class State { accepted, established, logging_out, closed };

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
    template <typename Request>
    void take_request(const Request& request, uint32_t receive);
    void take_reply(srp::Tag tag, uint32_t receive);
    void close_for_protocol_error(std::string_view reason);
    void post_batch();
    void on_tick();

    Services& services_;
    Login login_;
    std::shared_ptr<const void> anchor_;  // as in verbs::ConnectionOptions
    State state_ = State::accepted;
    ItNexus* nexus_ = nullptr;
    uint32_t request_limit_;
    // A response may reach the initiator, and its credit be spent, before the HCA completes it.
    // So there are more slots than credits, and arrivals can wait for one.
    uint32_t slot_count_ = 2 * request_limit_;
    std::optional<uint16_t> immediate_offset_;
    std::vector<Arrival> arrivals_;
    std::optional<WorkNumber> logout_;
    bool made_progress_ = false;
    // Counted in ticks, so that a stall of this process is one tick however long it lasts.
    uint32_t quiet_ticks_ = 0;

    Credits credits_;
    OwnRequests own_requests_;
    ChannelTasks tasks_;
    ChannelQueues queues_;  // ends before the tasks give up the buffers that its RDMA uses
    Deferred work_;
    Timer tick_;
};

}  // namespace twinpath::target
