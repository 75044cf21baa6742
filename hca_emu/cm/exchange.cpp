#include "hca_emu/cm/exchange.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"

namespace twinpath::emu::cm {
namespace {

using verbs::RejectReason;

constexpr Duration kFirstInterval = 20ms;
constexpr Duration kLongestInterval = 500ms;
// So that a peer is reached soon after it has started.
constexpr Duration kLongestRequestInterval = 40ms;
constexpr Duration kPatienceWithBusyPeer = 10s;
constexpr Duration kPatienceForReadyToUse = 10s;
constexpr Duration kPatienceForDisconnectReply = 2s;
constexpr Duration kTimeWait = 15s;

// Linux's SRP target sends four READs at once, whatever it was offered.
constexpr uint8_t kLeastResponderResources = 4;

constexpr uint16_t kFirstDynamicPort = 49152;
constexpr uint16_t kDynamicPorts = 16384;

verbs::ConnectFailure rejection(RejectReason reason, ConstBytes private_data = {}) {
    return {{Errc::rejected, explain(reason)}, reason, {private_data.begin(), private_data.end()}};
}

bool was_connected(Exchange::State state) {
    return state == Exchange::State::established || state == Exchange::State::disconnecting;
}

}  // namespace

Exchange::Exchange(Engine& engine, ManagementService& management, uint32_t id,
                   const IpAddress& peer, std::function<void()> forget)
    : engine_(engine),
      management_(management),
      peer_(peer),
      forget_(std::move(forget)),
      local_{.communication_id = id, .guid = engine.guid},
      timer_(engine.scheduler, [this] { on_timer(); }),
      on_first_packet_(engine.scheduler, [this] { on_ready_to_use(); }),
      end_as_stale_(engine.scheduler, [this] { end_as_stale(); }) {}

void Exchange::connect(QueuePair& queue_pair, const verbs::ConnectOptions& options, verbs::Mtu mtu,
                       verbs::ConnectionObserver& observer) {
    attach(queue_pair, options.connection, observer);
    send_request(static_cast<uint16_t>(kFirstDynamicPort + local_.communication_id % kDynamicPorts),
                 options, mtu);
}

void Exchange::connect(const Offer& own, uint16_t source_port, const verbs::ConnectOptions& options,
                       BareObserver& observer) {
    observe(observer);
    take_offer(own);
    send_request(source_port, options, options.max_mtu);
}

void Exchange::take_offer(Offer own) {
    own.communication_id = local_.communication_id;
    own.guid = local_.guid;
    local_ = own;
}

void Exchange::send_request(uint16_t source_port, const verbs::ConnectOptions& options,
                            verbs::Mtu mtu) {
    transaction_id_ = engine_.random.next();
    mtu_ = mtu;
    ack_timeout_code_ = options.ack_timeout_code;
    state_ = State::requesting;
    const Endpoint source{engine_.port.link().address(), source_port};
    Request request = make_request(local_, source, mtu, options);
    // Linux sends in the class that the request names.
    request.traffic_class = verbs::traffic_class_of(engine_.port.link().dscp());
    keep_sending(make_mad(transaction_id_, request), options.timeout);
}

void Exchange::hold(const Request& request, uint64_t transaction_id) {
    is_passive_ = true;
    transaction_id_ = transaction_id;
    remote_ = offer_of(request);
    mtu_ = *request.mtu();
    ack_timeout_code_ = request.ack_timeout_code();
    state_ = State::deciding;
}

void Exchange::accept(QueuePair& queue_pair, const verbs::ConnectionOptions& options,
                      verbs::ConnectionObserver& observer) {
    assert(state_ == State::deciding);
    attach(queue_pair, options, observer);
    local_.responder_resources = std::min(local_.responder_resources, remote_.initiator_depth);
    local_.takes_bundles &= remote_.takes_bundles;
    [[maybe_unused]] const Result<void> started = start_queue_pair();
    assert(started);
    // Data from the peer shows as well as an RTU does that the reply has arrived.
    queue_pair.schedule_on_next_packet(&on_first_packet_);
    send_reply(options.private_data);
}

void Exchange::accept(const Offer& own, ConstBytes private_data) {
    assert(state_ == State::deciding);
    take_offer(own);
    send_reply(private_data);
}

void Exchange::send_reply(ConstBytes private_data) {
    state_ = State::replying;
    const Reply reply = make_reply(local_, remote_.communication_id, private_data);
    keep_sending(make_mad(transaction_id_, reply), kPatienceForReadyToUse);
}

void Exchange::reject(ConstBytes private_data) {
    const Subject subject = state_ == State::confirming ? Subject::reply : Subject::request;
    close_with(make_reject(ids(), subject, RejectReason::consumer, private_data));
}

void Exchange::abandon() {
    detach();
    switch (state_) {
        case State::requesting:
            close_with(make_timeout_reject(ids(), engine_.guid));
            break;
        case State::deciding:
        case State::confirming:
            reject({});
            break;
        case State::replying:
        case State::established:
            disconnect();
            break;
        case State::disconnecting:
        case State::closed:
            break;
    }
}

void Exchange::on_repeated_request() {
    switch (state_) {
        case State::deciding:
            send(make_mad(transaction_id_, make_receipt(ids())));
            break;
        case State::replying:
            send(unanswered_);
            break;
        case State::disconnecting:
        case State::closed:
            send(make_mad(transaction_id_,
                          rejection_.value_or(make_reject(ids(), Subject::request,
                                                          RejectReason::stale_connection))));
            break;
        case State::requesting:
        case State::confirming:
        case State::established:
            break;
    }
}

void Exchange::on_receipt() {
    if (state_ == State::requesting) {
        patience_ = std::max(patience_, kPatienceWithBusyPeer);
    }
}

void Exchange::on_reject(const Reject& reject) {
    if (state_ == State::closed) {
        return;
    }
    const bool was_established = was_connected(state_);
    verbs::ConnectionObserver* observer = detach();
    close();
    if (observer == nullptr) {
        return;
    }
    if (was_established) {
        observer->on_disconnected();
    } else {
        observer->on_connect_failed(
            rejection(RejectReason{reject.reason.get()}, reject.private_data));
    }
}

void Exchange::on_reply(const Reply& reply) {
    if (state_ == State::requesting) {
        complete_connection(reply);
    } else if (state_ == State::established) {
        send(make_mad(transaction_id_, ReadyToUse{ids()}));
    } else if (rejection_) {
        send(make_mad(transaction_id_, *rejection_));
    }
}

void Exchange::complete_connection(const Reply& reply) {
    remote_ = offer_of(reply);
    if (bare_observer_ != nullptr) {
        timer_.cancel();
        state_ = State::confirming;
        bare_observer_->on_reply(reply.private_data);
        return;
    }
    if (const Result<void> started = start_queue_pair(); !started) {
        verbs::ConnectionObserver* observer = detach();
        close_with(make_reject(ids(), Subject::reply, RejectReason::no_queue_pair));
        observer->on_connect_failed({started.error()});
        return;
    }
    confirm();
    observer_->on_established(reply.private_data);
}

void Exchange::confirm() {
    timer_.cancel();
    state_ = State::established;
    send(make_mad(transaction_id_, ReadyToUse{ids()}));
}

void Exchange::on_stale_reply(const Reply& reply) {
    remote_ = offer_of(reply);
    verbs::ConnectionObserver* observer = detach();
    close_with(make_reject(ids(), Subject::reply, RejectReason::stale_connection));
    observer->on_connect_failed(rejection(RejectReason::stale_connection));
}

void Exchange::on_ready_to_use() {
    if (state_ != State::replying) {
        return;
    }
    timer_.cancel();
    state_ = State::established;
    observer_->on_established({});
}

bool Exchange::accepts(const DisconnectRequest& request) const {
    return state_ != State::requesting &&
           verbs::QpNumber{request.recipient_queue_pair.get()} == local_.queue_pair;
}

void Exchange::on_disconnect_request() {
    const State before = state_;
    verbs::ConnectionObserver* observer = detach();
    close();
    report_end(observer, before);
}

void Exchange::on_disconnect_reply() {
    if (state_ == State::disconnecting) {
        on_disconnect_request();
    }
}

void Exchange::end_as_stale() {
    const State before = state_;
    verbs::ConnectionObserver* observer = detach();
    if (before == State::deciding) {
        close_with(make_reject(ids(), Subject::request, RejectReason::stale_connection));
    } else if (observer != nullptr) {
        disconnect();
        report_end(observer, before);
    }
}

void Exchange::report_end(verbs::ConnectionObserver* observer, State before) {
    if (observer == nullptr) {
        return;
    }
    if (was_connected(before)) {
        observer->on_disconnected();
    } else {
        observer->on_connect_failed(
            {{Errc::rejected, "the peer disconnected before the connection was ready; try again"}});
    }
}

void Exchange::attach(QueuePair& queue_pair, const verbs::ConnectionOptions& options,
                      verbs::ConnectionObserver& observer) {
    queue_pair_ = &queue_pair;
    observer_ = &observer;
    anchor_ = options.anchor;
    retry_count_ = options.retry_count;
    local_.queue_pair = queue_pair.number();
    local_.takes_bundles = engine_.takes_bundles;
    local_.starting_psn =
        engine_.first_psn.value_or(verbs::Psn(static_cast<uint32_t>(engine_.random.next())));
    local_.responder_resources = options.responder_resources;
    local_.initiator_depth = options.initiator_depth;
    local_.has_shared_receives = queue_pair.has_shared_receives();
}

Result<void> Exchange::start_queue_pair() {
    local_.initiator_depth = std::min(local_.initiator_depth, remote_.responder_resources);
    TWINPATH_TRY(queue_pair_->move_to_ready_to_receive({
        .peer = peer_,
        .peer_queue_pair = remote_.queue_pair,
        .expected_psn = local_.starting_psn,
        .mtu = mtu_,
        .responder_resources = std::max(local_.responder_resources, kLeastResponderResources),
    }));
    queue_pair_->set_peer_guid(remote_.guid);
    queue_pair_->agree_on_bundles(local_.takes_bundles && remote_.takes_bundles);
    return queue_pair_->move_to_ready_to_send({
        .first_psn = remote_.starting_psn,
        .initiator_depth = local_.initiator_depth,
        .ack_timeout_code = ack_timeout_code_,
        .retry_count = retry_count_,
        .rnr_retry_count = remote_.rnr_retry_count,
    });
}

// Stops the queue pair, and returns the observer if it is still owed a last call.
verbs::ConnectionObserver* Exchange::detach() {
    if (QueuePair* queue_pair = std::exchange(queue_pair_, nullptr)) {
        queue_pair->schedule_on_next_packet(nullptr);
        queue_pair->move_to_error();
    }
    bare_observer_ = nullptr;
    return std::exchange(observer_, nullptr);
}

void Exchange::keep_sending(const verbs::Mad& mad, Duration patience) {
    unanswered_ = mad;
    patience_ = patience;
    waited_ = Duration::zero();
    interval_ = std::min(kFirstInterval, patience);
    send(mad);
    timer_.arm_after(interval_);
}

void Exchange::on_timer() {
    if (state_ == State::closed && is_anchored()) {
        return close();
    }
    if (state_ == State::closed) {
        const std::function<void()> forget = std::move(forget_);
        forget();
        return;
    }
    waited_ += interval_;
    if (waited_ >= patience_) {
        give_up();
        return;
    }
    ++engine_.counters.cm_retransmissions;
    send(unanswered_);
    const Duration longest =
        state_ == State::requesting ? kLongestRequestInterval : kLongestInterval;
    interval_ = std::min({2 * interval_, longest, patience_ - waited_});
    timer_.arm_after(interval_);
}

void Exchange::give_up() {
    if (state_ == State::disconnecting) {
        return on_disconnect_reply();
    }
    verbs::ConnectionObserver* observer = detach();
    close_with(make_timeout_reject(ids(), engine_.guid));
    const std::optional<std::string> cause = engine_.port.link().explain_silence_of(peer_);
    observer->on_connect_failed(
        {{Errc::timed_out,
          fmt::format("no answer from {} within {}{}", peer_.to_string(),
                      format_duration(patience_),
                      cause ? ", and " + *cause
                            : "; check the address, that the peer is running, and that UDP port "
                              "4791 is open both ways, with no NAT")}});
}

void Exchange::disconnect() {
    state_ = State::disconnecting;
    const DisconnectRequest request{ids(), to_underlying(remote_.queue_pair)};
    keep_sending(make_mad(engine_.random.next(), request), kPatienceForDisconnectReply);
}

void Exchange::close() {
    state_ = State::closed;
    timer_.arm_after(kTimeWait);
}

void Exchange::close_with(const Reject& reject) {
    rejection_ = reject;
    send(make_mad(transaction_id_, reject));
    close();
}

}  // namespace twinpath::emu::cm
