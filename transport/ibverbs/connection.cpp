#include "transport/ibverbs/connection.hpp"

#include <endian.h>
#include <fmt/core.h>
#include <infiniband/sa.h>

#include <cerrno>

#include "transport/ibverbs/cm_endpoint.hpp"
#include "transport/ibverbs/queue_pair.hpp"

namespace twinpath::ibverbs {
namespace {

using verbs::QpState;

// The kernel's own choice makes a peer wait 655 ms after each RNR NAK.
constexpr uint8_t kRnrTimerCode = verbs::ReceiveAttributes{}.rnr_timer_code;
constexpr uint8_t kMaxTimeoutCode = 31;
// Only a bound for the kernel's lookups: the connection's own deadline normally comes first.
constexpr int kResolveTimeoutMs = 60'000;

Result<QueuePair*> check_connectable(Context& context, verbs::QueuePair& queue_pair,
                                     const verbs::ConnectionOptions& options, size_t max_data) {
    Result<QueuePair*> ours = context.own<QueuePair>(&queue_pair);
    TWINPATH_TRY(ours);
    TWINPATH_TRY((*ours)->require_state(QpState::init));
    if ((*ours)->is_datagram()) {
        return Error{Errc::invalid_argument, "a UD queue pair cannot be connected"};
    }
    if (options.private_data.size() > max_data) {
        return Error{Errc::invalid_argument,
                     fmt::format("the private data is too long; give at most {} bytes", max_data)};
    }
    if (options.retry_count > verbs::kRetryForever) {
        return Error{Errc::invalid_argument, "the retry count is too large; give 0 to 7"};
    }
    return ours;
}

// The same path, in the form that RDMA_OPTION_IB_PATH takes, with another MTU.
ibv_path_data with_mtu(const ibv_sa_path_rec& path, verbs::Mtu mtu) {
    constexpr uint8_t kExactly = 2 << 6;
    constexpr uint8_t kOneReversiblePath = IBV_PATH_RECORD_REVERSIBLE | 1;
    return {.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
            .path = {.dgid = path.dgid,
                     .sgid = path.sgid,
                     .dlid = path.dlid,
                     .slid = path.slid,
                     .flowlabel_hoplimit = htobe32(be32toh(path.flow_label) << 8 | path.hop_limit),
                     .tclass = path.traffic_class,
                     .reversible_numpath = kOneReversiblePath,
                     .pkey = path.pkey,
                     .qosclass_sl = htobe16(path.sl),
                     .mtu = static_cast<uint8_t>(kExactly | to_mtu_code(mtu)),
                     .rate = static_cast<uint8_t>(kExactly | path.rate),
                     .packetlifetime = static_cast<uint8_t>(kExactly | path.packet_life_time)}};
}

// On iWARP the status is an errno. Hardware gives that of a closed TCP port for a reject too.
verbs::RejectReason reject_reason_of(const CmEvent& event, bool is_iwarp) {
    if (!is_iwarp) {
        return static_cast<verbs::RejectReason>(event.status);
    }
    const bool is_closed_port = event.status == -ECONNREFUSED && event.private_data.empty();
    return is_closed_port ? verbs::RejectReason::no_listener : verbs::RejectReason::consumer;
}

class Connection final : public verbs::Connection, public CmEndpoint {
public:
    Connection(Context& context, const QueuePair& queue_pair, const verbs::ConnectOptions& options,
               verbs::ConnectionObserver& observer)
        : CmEndpoint(context),
          queue_pair_(queue_pair.number()),
          uses_shared_receives_(queue_pair.uses_shared_receives()),
          private_data_(options.connection.private_data.begin(),
                        options.connection.private_data.end()),
          options_(options),
          observer_(observer),
          deadline_(context.device().loop(), [this] { fail({.error = no_answer()}); }),
          end_with_device_(context.device().loop(), [this] {
              on_event({.type = RDMA_CM_EVENT_DEVICE_REMOVAL, .status = -ENODEV});
          }) {
        const verbs::DeviceAttributes& limits = context.device().attributes();
        options_.connection.private_data = private_data_;
        limit_reads(limits.max_responder_resources, limits.max_initiator_depth);
    }
    ~Connection() override { release(); }

    Result<void> connect() {
        TWINPATH_TRY(resolve_address());
        is_active_ = true;
        state_ = State::connecting;
        deadline_.arm_after(options_.timeout);
        return {};
    }

    Result<void> accept(Owned<rdma_cm_id> request_id, const rdma_conn_param& peer) {
        adopt_id(std::move(request_id));
        state_ = State::connecting;
        if (is_iwarp()) {
            limit_reads(peer.responder_resources, peer.initiator_depth);
        } else {
            TWINPATH_TRY(make_ready(peer, std::nullopt));
        }
        rdma_conn_param reply = parameters();
        if (rdma_accept(id(), &reply) != 0) {
            return system_error(errno, "cannot accept " + options_.remote.address.to_string());
        }
        return is_iwarp() ? note_connected() : Result<void>();
    }

    void on_event(const CmEvent& event) override {
        switch (state_) {
            case State::connecting:
                advance(event);
                break;
            case State::established:
                if (ends_connection(event.type)) {
                    release();
                    observer_.on_disconnected();
                }
                break;
            case State::closed:
                break;
        }
    }

private:
    enum class State { closed, connecting, established };

    static bool ends_connection(rdma_cm_event_type type) {
        return type == RDMA_CM_EVENT_DISCONNECTED || type == RDMA_CM_EVENT_REJECTED ||
               type == RDMA_CM_EVENT_DEVICE_REMOVAL;
    }

    bool is_iwarp() const { return context()->device().traits().is_iwarp; }

    // A device that has failed tells the connection manager nothing.
    void on_device_leaving() override { end_with_device_.schedule(); }

    // Destroying an ID that is not yet connected sends the peer a reject.
    void release() override {
        deadline_.cancel();
        if (state_ == State::closed) {
            drop_id();
            return;
        }
        if (QueuePair* queue_pair = context()->find_queue_pair(queue_pair_)) {
            queue_pair->move_to_error();
        }
        if (state_ == State::established) {
            rdma_disconnect(id());
        }
        drop_id();
        state_ = State::closed;
    }

    void advance(const CmEvent& event) {
        Result<void> step;
        switch (event.type) {
            case RDMA_CM_EVENT_ADDR_RESOLVED:
                step = resolve_route();
                break;
            case RDMA_CM_EVENT_ROUTE_RESOLVED:
                return send_request();
            case RDMA_CM_EVENT_CONNECT_RESPONSE:
                step = confirm(event.peer);
                if (step) {
                    establish(event.private_data);
                    return;
                }
                break;
            case RDMA_CM_EVENT_ESTABLISHED:
                // iWARP has no CONNECT_RESPONSE, so the reply comes with this.
                if (is_iwarp() && is_active_) {
                    step = note_connected();
                    if (step) {
                        return establish(event.private_data);
                    }
                    break;
                }
                return establish({});
            case RDMA_CM_EVENT_REJECTED:
                return fail_as_rejected(reject_reason_of(event, is_iwarp()), event.private_data);
            case RDMA_CM_EVENT_ADDR_CHANGE:
            case RDMA_CM_EVENT_TIMEWAIT_EXIT:
                break;
            default:
                step = event.status == -ETIMEDOUT
                           ? no_answer()
                           : unreachable(event.status < 0 ? -event.status : ECONNABORTED);
        }
        fail_unless(step);
    }

    void fail_unless(const Result<void>& step) {
        if (!step) {
            fail({.error = {
                      step.error().code == Errc::timed_out ? Errc::timed_out : Errc::unreachable,
                      step.error().message}});
        }
    }

    void fail_as_rejected(verbs::RejectReason reason, std::vector<std::byte> private_data) {
        fail({{Errc::rejected, explain(reason)}, reason, std::move(private_data)});
    }

    Result<void> resolve_address() {
        TWINPATH_TRY(create_id());
        SocketAddress local = Endpoint{context()->device().address(), 0}.to_socket_address();
        SocketAddress remote = options_.remote.to_socket_address();
        uint8_t traffic_class = verbs::traffic_class_of(context()->device().options().dscp);
        if (traffic_class != 0 && rdma_set_option(id(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
                                                  &traffic_class, sizeof(traffic_class)) != 0) {
            return system_error(errno, "cannot set the DSCP", "leave it out");
        }
        if (rdma_set_option(id(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
                            &options_.ack_timeout_code, sizeof(options_.ack_timeout_code)) != 0 ||
            rdma_resolve_addr(id(), local.get(), remote.get(), kResolveTimeoutMs) != 0) {
            return unreachable(errno);
        }
        return {};
    }

    Result<void> resolve_route() {
        const int result = narrowed_path_
                               ? rdma_set_option(id(), RDMA_OPTION_IB, RDMA_OPTION_IB_PATH,
                                                 &*narrowed_path_, sizeof(ibv_path_data))
                               : rdma_resolve_route(id(), kResolveTimeoutMs);
        return result == 0 ? Result<void>() : unreachable(errno);
    }

    void send_request() {
        const rdma_route& route = id()->route;
        if (!narrowed_path_ && route.num_paths > 0 &&
            verbs::mtu_of_code(route.path_rec->mtu) > options_.max_mtu) {
            // The request carries the path's MTU, and only an ID without a path can be given one.
            narrowed_path_ = with_mtu(*route.path_rec, options_.max_mtu);
            return fail_unless(resolve_address());
        }
        rdma_conn_param request = parameters();
        if (rdma_connect(id(), &request) == 0) {
            return;
        }
        // siw makes its TCP connection within the call.
        if (errno == ECONNREFUSED) {
            return fail_as_rejected(verbs::RejectReason::no_listener, {});
        }
        fail_unless(unreachable(errno));
    }

    Result<void> confirm(const rdma_conn_param& peer) {
        TWINPATH_TRY(make_ready(peer, options_.ack_timeout_code));
        return rdma_establish(id()) == 0 ? Result<void>() : unreachable(errno);
    }

    // Takes the queue pair to ready to send. The accepting end keeps the peer's ACK timeout.
    Result<void> make_ready(const rdma_conn_param& peer, std::optional<uint8_t> ack_timeout_code) {
        QueuePair* queue_pair = nullptr;
        TWINPATH_ASSIGN(queue_pair, find_queue_pair());
        // A request that is accepted may have come through another partition than the address's.
        if (const std::optional<uint16_t> pkey_index = pkey_index_of(*id())) {
            TWINPATH_TRY(queue_pair->join_partition(*pkey_index));
        }
        limit_reads(peer.responder_resources, peer.initiator_depth);
        ibv_qp_attr receiving{.qp_state = IBV_QPS_RTR};
        ibv_qp_attr sending{.qp_state = IBV_QPS_RTS};
        int receiving_mask = 0;
        int sending_mask = 0;
        if (rdma_init_qp_attr(id(), &receiving, &receiving_mask) != 0 ||
            rdma_init_qp_attr(id(), &sending, &sending_mask) != 0) {
            return Error{Errc::invalid_state, "the peer has given up on the connection"};
        }
        receiving.max_dest_rd_atomic = options_.connection.responder_resources;
        receiving.min_rnr_timer = kRnrTimerCode;
        sending.max_rd_atomic = options_.connection.initiator_depth;
        sending.retry_cnt = options_.connection.retry_count;
        sending.timeout = ack_timeout_code.value_or(sending.timeout);
        TWINPATH_TRY(queue_pair->modify(QpState::init, receiving, receiving_mask));
        return queue_pair->modify(QpState::ready_to_receive, sending, sending_mask);
    }

    Result<void> note_connected() {
        const Result<QueuePair*> queue_pair = find_queue_pair();
        TWINPATH_TRY(queue_pair);
        TWINPATH_TRY((*queue_pair)->require_state(QpState::init));
        (*queue_pair)->note_connected();
        return {};
    }

    Result<QueuePair*> find_queue_pair() const {
        if (QueuePair* queue_pair = context()->find_queue_pair(queue_pair_)) {
            return queue_pair;
        }
        return Error{Errc::invalid_handle, "the queue pair was destroyed while it connected"};
    }

    void limit_reads(uint8_t responder_resources, uint8_t initiator_depth) {
        verbs::ConnectionOptions& ours = options_.connection;
        ours.responder_resources = std::min(ours.responder_resources, responder_resources);
        ours.initiator_depth = std::min(ours.initiator_depth, initiator_depth);
    }

    rdma_conn_param parameters() const {
        return {.private_data = private_data_.data(),
                .private_data_len = static_cast<uint8_t>(private_data_.size()),
                .responder_resources = options_.connection.responder_resources,
                .initiator_depth = options_.connection.initiator_depth,
                .retry_count = options_.peer_retry_count,
                .rnr_retry_count = verbs::kRetryForever,
                .srq = uses_shared_receives_,
                .qp_num = to_underlying(queue_pair_)};
    }

    void establish(ConstBytes private_data) {
        deadline_.cancel();
        state_ = State::established;
        observer_.on_established(private_data);
    }

    void fail(const verbs::ConnectFailure& failure) {
        release();
        observer_.on_connect_failed(failure);
    }

    Error no_answer() const {
        return {Errc::timed_out,
                fmt::format("no answer from {}; check the address, and that the peer's RDMA "
                            "device is up",
                            options_.remote.address.to_string())};
    }

    Error unreachable(int error_number) const {
        const std::string action =
            fmt::format("cannot reach {} from {}", options_.remote.address.to_string(),
                        context()->device().address().to_string());
        return {Errc::unreachable,
                system_error(error_number, action, "check both addresses and the route").message};
    }

    verbs::QpNumber queue_pair_;
    bool uses_shared_receives_;
    std::vector<std::byte> private_data_;
    verbs::ConnectOptions options_;
    verbs::ConnectionObserver& observer_;
    State state_ = State::closed;
    bool is_active_ = false;  // this end asked
    std::optional<ibv_path_data> narrowed_path_;
    Timer deadline_;
    Deferred end_with_device_;
};

}  // namespace

Result<std::unique_ptr<verbs::Connection>> start_connecting(Context& context,
                                                            verbs::QueuePair& queue_pair,
                                                            const verbs::ConnectOptions& options,
                                                            verbs::ConnectionObserver& observer) {
    const auto ours =
        check_connectable(context, queue_pair, options.connection, verbs::kMaxRequestData);
    TWINPATH_TRY(ours);
    if (options.peer_retry_count > verbs::kRetryForever ||
        options.ack_timeout_code > kMaxTimeoutCode) {
        return Error{Errc::invalid_argument,
                     "a retry count goes up to 7, and an ACK timeout code up to 31"};
    }
    auto connection = std::make_unique<Connection>(context, **ours, options, observer);
    TWINPATH_TRY(connection->connect());
    return connection;
}

Result<std::unique_ptr<verbs::Connection>> start_accepting(Context& context,
                                                           Owned<rdma_cm_id>& request_id,
                                                           const rdma_conn_param& peer,
                                                           verbs::QueuePair& queue_pair,
                                                           const verbs::ConnectionOptions& options,
                                                           verbs::ConnectionObserver& observer) {
    const auto ours = check_connectable(context, queue_pair, options, verbs::kMaxAcceptData);
    TWINPATH_TRY(ours);
    const Endpoint remote = Endpoint::from_socket_address(rdma_get_peer_addr(request_id.get()));
    auto connection = std::make_unique<Connection>(
        context, **ours, verbs::ConnectOptions{.remote = remote, .connection = options}, observer);
    TWINPATH_TRY(connection->accept(std::move(request_id), peer));
    return connection;
}

}  // namespace twinpath::ibverbs
