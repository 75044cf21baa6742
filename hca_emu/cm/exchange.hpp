#pragma once

#include "hca_emu/cm/messages.hpp"
#include "hca_emu/management.hpp"
#include "hca_emu/queue_pair.hpp"

namespace twinpath::emu::cm {

// Of a bare exchange: one whose consumer moves the queue pair itself, as those of RDMA-CM do.
// The end that connects gets on_reply() instead of on_established(). on_disconnected() also
// follows Exchange::hang_up().
class BareObserver : public verbs::ConnectionObserver {
public:
    virtual void on_reply(ConstBytes private_data) = 0;

protected:
    ~BareObserver() = default;
};

// One end of one connection, from the first message to a while after the last.
//
// An observer may destroy anything, so calling it is always the last thing that a method does.
class Exchange : Pinned {
public:
    enum class State {
        requesting,  // REQ sent
        deciding,    // REQ received, and held by the consumer
        replying,    // REP sent
        confirming,  // REP received, and held by the consumer of a bare exchange
        established,
        disconnecting,  // DREQ sent
        closed,         // kept for a while, so that a late REQ is not taken for a new one
    };

    // `forget` destroys the exchange.
    Exchange(Engine& engine, ManagementService& management, uint32_t id, const IpAddress& peer,
             std::function<void()> forget);

    State state() const { return state_; }
    const IpAddress& peer() const { return peer_; }
    const Offer& peer_offer() const { return remote_; }
    bool is_passive() const { return is_passive_; }
    bool is_anchored() const { return !anchor_.expired(); }
    verbs::ConnectionName name() const {
        return {peer_, local_.communication_id, remote_.communication_id, remote_.queue_pair};
    }

    // One of these two comes first. The options and the request have been checked.
    void connect(QueuePair& queue_pair, const verbs::ConnectOptions& options, verbs::Mtu mtu,
                 verbs::ConnectionObserver& observer);
    void hold(const Request& request, uint64_t transaction_id);

    // Both only while deciding. A bare exchange may also be rejected while confirming.
    void accept(QueuePair& queue_pair, const verbs::ConnectionOptions& options,
                verbs::ConnectionObserver& observer);
    void reject(ConstBytes private_data);
    // The consumer has let go, and hears no more.
    void abandon();

    // For a bare exchange, which fills in the ID and the GUID of `own`.
    void connect(const Offer& own, uint16_t source_port, const verbs::ConnectOptions& options,
                 BareObserver& observer);
    void observe(BareObserver& observer) { observer_ = bare_observer_ = &observer; }
    void accept(const Offer& own, ConstBytes private_data);
    void confirm();
    // While replying or established.
    void hang_up() { disconnect(); }

    void on_repeated_request();
    void on_receipt();
    void on_reject(const Reject& reject);
    void on_reply(const Reply& reply);
    void on_ready_to_use();
    // Whether it is meant for this connection.
    bool accepts(const DisconnectRequest& request) const;
    void on_disconnect_request();
    void on_disconnect_reply();
    // The reply names a queue pair that another connection has.
    void on_stale_reply(const Reply& reply);
    // The peer uses its queue pair for a new connection, so it has forgotten this one.
    void mark_stale() { end_as_stale_.schedule(); }

private:
    CommunicationIds ids() const { return {local_.communication_id, remote_.communication_id}; }

    void attach(QueuePair& queue_pair, const verbs::ConnectionOptions& options,
                verbs::ConnectionObserver& observer);
    void take_offer(Offer own);
    void send_request(uint16_t source_port, const verbs::ConnectOptions& options, verbs::Mtu mtu);
    void send_reply(ConstBytes private_data);
    void complete_connection(const Reply& reply);
    Result<void> start_queue_pair();
    verbs::ConnectionObserver* detach();

    void send(const verbs::Mad& mad) { management_.send(peer_, mad); }
    void keep_sending(const verbs::Mad& mad, Duration patience);
    void on_timer();
    void give_up();
    void end_as_stale();
    static void report_end(verbs::ConnectionObserver* observer, State before);
    void disconnect();
    void close();
    void close_with(const Reject& reject);

    Engine& engine_;
    ManagementService& management_;
    const IpAddress peer_;
    std::function<void()> forget_;

    State state_ = State::closed;
    bool is_passive_ = false;
    uint64_t transaction_id_ = 0;
    Offer local_;
    Offer remote_;
    verbs::Mtu mtu_ = verbs::Mtu::b256;
    uint8_t ack_timeout_code_ = 0;
    uint8_t retry_count_ = 0;
    QueuePair* queue_pair_ = nullptr;
    verbs::ConnectionObserver* observer_ = nullptr;
    BareObserver* bare_observer_ = nullptr;  // the same, if the exchange is bare
    std::weak_ptr<const void> anchor_;
    std::optional<Reject> rejection_;

    verbs::Mad unanswered_;
    Duration interval_{};
    Duration waited_{};  // the sum of the intervals, so that a stalled process loses no time
    Duration patience_{};
    Timer timer_;
    Deferred on_first_packet_;
    Deferred end_as_stale_;
};

}  // namespace twinpath::emu::cm
