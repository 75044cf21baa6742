// The handshake of the TCP port space, over a bare exchange of the HCA's connection manager.
#include "hca_emu/limits.hpp"
#include "tools/preload/cm/identifier.hpp"
#include "tools/preload/verbs/address_handle.hpp"

namespace twinpath::preload {
namespace {

using emu::cm::Exchange;
using emu::cm::Offer;

constexpr Duration kPatienceWithSilentPeer = 10s;

// The depths are the other way round, as they are ours to match.
rdma_conn_param parameters_of(const Offer& peer) {
    return {.responder_resources = peer.initiator_depth,
            .initiator_depth = peer.responder_resources,
            .rnr_retry_count = peer.rnr_retry_count,
            .srq = peer.has_shared_receives,
            .qp_num = to_underlying(peer.queue_pair)};
}

class Connection final : public Handshake, private emu::cm::BareObserver {
public:
    Connection(Identifier& id, uint32_t exchange_id, uint8_t ack_timeout_code, uint8_t retry_count)
        : id_(id),
          manager_(id.place().device()->adapter().connections()),
          exchange_id_(exchange_id),
          starting_psn_(CmHost::of(id.process()).pick_psn()),
          ack_timeout_code_(ack_timeout_code),
          retry_count_(std::min(retry_count, emu::kMaxRetryCount)) {}

    ~Connection() override {
        if (Exchange* exchange = manager_.find(exchange_id_)) {
            exchange->abandon();
        }
    }

    void request(const rdma_conn_param& own, ConstBytes private_data) {
        Place& place = id_.place();
        manager_.find(exchange_id_)
            ->connect(offer_for(own), place.local().port,
                      {.remote = place.remote(),
                       .connection = {.private_data = private_data},
                       .max_mtu = place.mtu(),
                       .ack_timeout_code = ack_timeout_code_,
                       .peer_retry_count = retry_count_,
                       .timeout = kPatienceWithSilentPeer},
                      *this);
    }

    void hold(Identifier& listener, ConstBytes private_data) {
        Exchange& exchange = *manager_.find(exchange_id_);
        exchange.observe(*this);
        peer_ = exchange.peer_offer();
        rdma_conn_param parameters = parameters_of(*peer_);
        parameters.retry_count = retry_count_;
        id_.post({.event = RDMA_CM_EVENT_CONNECT_REQUEST, .param = {parameters}}, private_data,
                 &listener);
    }

    rdma_conn_param suggestion() const override {
        return peer_ ? parameters_of(*peer_) : rdma_conn_param{};
    }

    Result<void> accept(const rdma_conn_param& own) override {
        const Result<ConstBytes> private_data = private_data_of(own, verbs::kMaxAcceptData);
        TWINPATH_TRY(private_data);
        return when_in({State::deciding},
                       [&](Exchange& exchange) { exchange.accept(offer_for(own), *private_data); });
    }

    Result<void> reject(ConstBytes private_data) override {
        TWINPATH_TRY(emu::check_range("the size of the private data", private_data.size(), 0,
                                      verbs::kMaxRejectData));
        return when_in({State::deciding, State::confirming},
                       [&](Exchange& exchange) { exchange.reject(private_data); });
    }

    // If the peer has gone meanwhile, an event tells of that.
    Result<void> establish() override {
        const Result<void> confirmed = when_in({State::confirming}, &Exchange::confirm);
        return has_ended_ && peer_ ? Result<void>() : confirmed;
    }

    Result<void> note_established() override {
        return when_in({State::replying, State::established}, &Exchange::on_ready_to_use);
    }

    Result<bool> disconnect() override {
        if (has_ended_ || when_in({State::disconnecting}, [](Exchange&) {})) {
            return false;
        }
        TWINPATH_TRY(when_in({State::replying, State::established}, &Exchange::hang_up));
        return true;
    }

    Result<int> describe_transition(ibv_qp_attr& attributes) const override {
        if (attributes.qp_state == IBV_QPS_INIT) {
            const bool serves_reads = peer_ && peer_->initiator_depth > 0;
            attributes.qp_access_flags =
                IBV_ACCESS_REMOTE_WRITE |
                (serves_reads ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0);
            return IBV_QP_ACCESS_FLAGS;
        }
        if (!peer_) {
            return invalid("the peer has not answered");
        }
        return attributes.qp_state == IBV_QPS_RTR ? describe_receiving(attributes)
                                                  : describe_sending(attributes);
    }

private:
    using State = Exchange::State;

    template <typename Step>
    Result<void> when_in(std::initializer_list<State> states, const Step& step) {
        Exchange* exchange = manager_.find(exchange_id_);
        if (exchange == nullptr || std::ranges::count(states, exchange->state()) == 0) {
            return invalid("the connection is not in a state for that; the peer may have given up");
        }
        std::invoke(step, *exchange);
        return {};
    }

    Offer offer_for(const rdma_conn_param& own) const {
        return {.queue_pair = verbs::QpNumber{own.qp_num & emu::kMaxQpNumber},
                .starting_psn = starting_psn_,
                .responder_resources = own.responder_resources,
                .initiator_depth = own.initiator_depth,
                .rnr_retry_count = std::min(own.rnr_retry_count, emu::kMaxRetryCount),
                .has_shared_receives = own.srq != 0};
    }

    int describe_receiving(ibv_qp_attr& attributes) const {
        attributes.ah_attr = address_vector_to(id_.place().remote().address);
        attributes.path_mtu = static_cast<ibv_mtu>(code_of(id_.place().mtu()));
        attributes.dest_qp_num = to_underlying(peer_->queue_pair);
        attributes.rq_psn = starting_psn_.value();
        attributes.max_dest_rd_atomic = std::min(peer_->initiator_depth, emu::kMaxReadDepth);
        return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    }

    int describe_sending(ibv_qp_attr& attributes) const {
        attributes.sq_psn = peer_->starting_psn.value();
        attributes.timeout = id_.has_own_ack_timeout() ? id_.ack_timeout_code() : ack_timeout_code_;
        attributes.retry_cnt = retry_count_;
        attributes.rnr_retry = peer_->rnr_retry_count;
        attributes.max_rd_atomic = std::min(peer_->responder_resources, emu::kMaxReadDepth);
        return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC;
    }

    void on_reply(ConstBytes private_data) override {
        peer_ = manager_.find(exchange_id_)->peer_offer();
        id_.post({.event = RDMA_CM_EVENT_CONNECT_RESPONSE, .param = {parameters_of(*peer_)}},
                 private_data);
    }

    void on_established(ConstBytes) override { id_.post({.event = RDMA_CM_EVENT_ESTABLISHED}); }

    void on_connect_failed(const verbs::ConnectFailure& failure) override {
        log::debug("cannot connect to {}: {}", id_.place().remote().to_string(),
                   failure.error.message);
        if (failure.reject_reason == verbs::RejectReason::no_listener && id_.try_once_more()) {
            return;
        }
        has_ended_ = true;
        if (failure.reject_reason) {
            id_.post(
                {.event = RDMA_CM_EVENT_REJECTED, .status = to_underlying(*failure.reject_reason)},
                failure.private_data);
        } else if (failure.error.code == Errc::timed_out) {
            id_.post({.event = RDMA_CM_EVENT_UNREACHABLE, .status = -ETIMEDOUT});
        } else {
            on_disconnected();
        }
    }

    void on_disconnected() override {
        has_ended_ = true;
        id_.post({.event = RDMA_CM_EVENT_DISCONNECTED});
    }

    Identifier& id_;
    emu::cm::ConnectionManager& manager_;
    const uint32_t exchange_id_;
    const verbs::Psn starting_psn_;
    const uint8_t ack_timeout_code_;
    const uint8_t retry_count_;
    std::optional<Offer> peer_;
    bool has_ended_ = false;
};

}  // namespace

Result<std::unique_ptr<Handshake>> request_connection(Identifier& id, const rdma_conn_param& own) {
    const Result<ConstBytes> private_data = private_data_of(own, verbs::kMaxRequestData);
    TWINPATH_TRY(private_data);
    const uint32_t exchange =
        id.place().device()->adapter().connections().open_exchange(id.place().remote().address);
    auto connection =
        std::make_unique<Connection>(id, exchange, id.ack_timeout_code(), own.retry_count);
    connection->request(own, *private_data);
    return connection;
}

std::unique_ptr<Handshake> hold_connection(Identifier& id, Identifier& listener, uint32_t exchange,
                                           const emu::cm::Request& request) {
    auto connection = std::make_unique<Connection>(id, exchange, request.ack_timeout_code(),
                                                   request.retry_count());
    connection->hold(listener, request.private_data);
    return connection;
}

}  // namespace twinpath::preload
