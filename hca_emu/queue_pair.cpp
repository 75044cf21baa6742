#include "hca_emu/queue_pair.hpp"

#include <fmt/core.h>

#include "hca_emu/limits.hpp"

namespace twinpath::emu {
namespace {

using verbs::QpState;
using verbs::QpType;

Result<void> check_completion_queue(const ResourceOwner& owner,
                                    const verbs::CompletionQueue* queue) {
    if (queue == nullptr) {
        return Error{Errc::invalid_argument,
                     "the queue pair lacks a CQ; give it one for sends and one for receives"};
    }
    TWINPATH_TRY(owner.check_owns(*queue, "CQ"));
    if (static_cast<const CompletionQueue*>(queue)->has_overrun()) {
        return Error{Errc::invalid_state, "the CQ has overrun; create a larger one"};
    }
    return {};
}

Result<void> check_path(const verbs::ReceiveAttributes& path) {
    if (path.peer.is_unspecified()) {
        return Error{Errc::invalid_argument, "the queue pair has no peer; give it an address"};
    }
    TWINPATH_TRY(check_mtu(path.mtu));
    TWINPATH_TRY(
        check_range("the peer's QP number", to_underlying(path.peer_queue_pair), 0, kMaxQpNumber));
    TWINPATH_TRY(check_range("the number of responder resources", path.responder_resources, 0,
                             kMaxReadDepth));
    return check_range("the RNR timer code", path.rnr_timer_code, 0, kMaxTimerCode);
}

Result<void> check_sending(const verbs::SendAttributes& attributes) {
    TWINPATH_TRY(check_range("the initiator depth", attributes.initiator_depth, 0, kMaxReadDepth));
    TWINPATH_TRY(
        check_range("the ACK timeout code", attributes.ack_timeout_code, 0, kMaxTimerCode));
    TWINPATH_TRY(check_range("the retry count", attributes.retry_count, 0, kMaxRetryCount));
    return check_range("the RNR retry count", attributes.rnr_retry_count, 0, kMaxRetryCount);
}

}  // namespace

Result<std::unique_ptr<verbs::QueuePair>> QueuePair::create(
    ResourceOwner& owner, const Resource& domain, DomainId domain_id,
    const verbs::QueuePairOptions& options) {
    TWINPATH_TRY(check_completion_queue(owner, options.send_completions));
    TWINPATH_TRY(check_completion_queue(owner, options.receive_completions));
    if (options.shared_receives != nullptr) {
        TWINPATH_TRY(owner.check_owns(*options.shared_receives, "SRQ"));
    }
    TWINPATH_TRY(check_range("the send depth", options.send_depth, 0, kMaxQueueDepth));
    TWINPATH_TRY(check_range("the receive depth", options.receive_depth, 0, kMaxQueueDepth));
    TWINPATH_TRY(check_range("the number of segments", options.max_segments, 0, kMaxSegments));
    TWINPATH_TRY(check_range("the inline size", options.max_inline_bytes, 0, kMaxInlineBytes));
    if (owner.engine().queue_pairs.size() == QueuePairTable::kCapacity) {
        return Error{Errc::exhausted, fmt::format("the HCA has {} queue pairs; destroy some first",
                                                  QueuePairTable::kCapacity)};
    }
    return std::make_unique<QueuePair>(owner, domain, domain_id, options);
}

QueuePair::QueuePair(ResourceOwner& owner, const Resource& domain, DomainId domain_id,
                     const verbs::QueuePairOptions& options)
    : HandleResource(owner, options.consumer_context),
      type_(options.type),
      number_(engine().add_queue_pair(*this)),
      domain_(&domain),
      send_completions_(static_cast<CompletionQueue*>(options.send_completions)),
      receive_completions_(static_cast<CompletionQueue*>(options.receive_completions)),
      shared_receives_(static_cast<SharedReceiveQueue*>(options.shared_receives)) {
    QueuePairControl& control = *this;
    queues_.emplace(engine(), control, number_, domain_id, options);
}

void QueuePair::on_release() {
    move_to_reset();
    state_ = QpState::error;
    queues_.reset();
    engine().remove_queue_pair(number_);
}

bool QueuePair::depends_on(const Resource& other) const {
    return &other == domain_ || &other == send_completions_ || &other == receive_completions_ ||
           &other == shared_receives_;
}

verbs::QueuePairStatus QueuePair::query() const {
    verbs::QueuePairStatus status{.state = state_,
                                  .mtu = datagrams_ ? datagrams_->mtu() : path_.mtu,
                                  .icrc_check = icrc_check_};
    if (requester_) {
        requester_->add_to(status);
        status.bundles_packets = queues_->bundling().is_agreed();
    }
    if (responder_) {
        responder_->add_to(status);
    }
    return status;
}

void QueuePair::resend() {
    if (requester_) {
        requester_->resend();
    }
}

std::optional<size_t> QueuePair::max_invited_bytes() const {
    return responder_ ? responder_->max_invited_bytes() : std::nullopt;
}

std::string QueuePair::describe() const {
    const verbs::QueuePairStatus status = query();
    std::string text =
        fmt::format("QP {:#08x}: {}, {}", to_underlying(number_),
                    type_ == QpType::reliable_connection ? "RC" : "UD", verbs::describe(state_));
    if (responder_) {
        text += fmt::format(", peer {} QP {:#08x}, MTU {}, ICRC {}, {} packets retransmitted",
                            path_.peer.to_string(), to_underlying(path_.peer_queue_pair),
                            to_underlying(status.mtu), verbs::describe(status.icrc_check),
                            status.retransmitted_packets);
    }
    return text;
}

Result<void> QueuePair::move_to_init(const verbs::InitAttributes& attributes) {
    TWINPATH_TRY(check_state(QpState::reset, "move to init"));
    init_ = attributes;
    state_ = QpState::init;
    return {};
}

Result<void> QueuePair::move_to_ready_to_receive(const verbs::ReceiveAttributes& attributes) {
    TWINPATH_TRY(check_state(QpState::init, "become ready to receive"));
    if (type_ == QpType::unreliable_datagram) {
        datagrams_.emplace(*queues_, init_.queue_key);
    } else {
        TWINPATH_TRY(check_path(attributes));
        path_ = attributes;
        peer_is_twinpath_ = false;
        // The ICRC of an IPv6 packet covers nothing that a socket hides.
        icrc_check_ = path_.peer.is_v4() ? verbs::IcrcCheck::solved : verbs::IcrcCheck::exact;
        responder_.emplace(*queues_, path_, init_.remote_access);
    }
    state_ = QpState::ready_to_receive;
    return {};
}

Result<void> QueuePair::move_to_ready_to_send(const verbs::SendAttributes& attributes) {
    TWINPATH_TRY(check_state(QpState::ready_to_receive, "become ready to send"));
    if (datagrams_) {
        datagrams_->start_sending(attributes.first_psn);
    } else {
        TWINPATH_TRY(check_sending(attributes));
        requester_.emplace(*queues_, path_, attributes, peer_is_twinpath_);
    }
    state_ = QpState::ready_to_send;
    return {};
}

Result<void> QueuePair::adjust(const verbs::InitAttributes& attributes, uint8_t rnr_timer_code) {
    TWINPATH_TRY(check_live());
    TWINPATH_TRY(check_range("the RNR timer code", rnr_timer_code, 0, kMaxTimerCode));
    init_ = attributes;
    if (responder_) {
        responder_->adjust(attributes.remote_access, rnr_timer_code);
    }
    if (datagrams_) {
        datagrams_->set_queue_key(attributes.queue_key);
    }
    return {};
}

void QueuePair::fail_if_connected() {
    if (type_ == verbs::QpType::reliable_connection && state_ == verbs::QpState::ready_to_send) {
        raise(verbs::EventKind::qp_fatal);
        move_to_error();
    }
}

void QueuePair::move_to_error() {
    if (state_ == QpState::error) {
        return;
    }
    state_ = QpState::error;
    stop_transport();
    queues_->flush();
    if (has_shared_receives()) {
        raise(verbs::EventKind::qp_last_receive);
    }
}

void QueuePair::move_to_reset() {
    if (!is_live()) {
        return;
    }
    state_ = QpState::reset;
    stop_transport();
    requester_.reset();
    responder_.reset();
    datagrams_.reset();
    queues_->discard();
}

void QueuePair::stop_transport() {
    if (requester_) {
        requester_->stop();
    }
    if (responder_) {
        responder_->stop();
    }
}

Result<void> QueuePair::check_send(const verbs::SendRequest& request, size_t earlier) const {
    if (state_ == QpState::error) {
        TWINPATH_TRY(check_live());
        return queues_->check_send(request, earlier);
    }
    TWINPATH_TRY(check_state(QpState::ready_to_send, "send"));
    if (datagrams_) {
        TWINPATH_TRY(datagrams_->check(request));
    } else if (fetches(request.opcode) && !requester_->can_fetch()) {
        return Error{Errc::invalid_argument,
                     "the initiator depth is 0, which allows no READ or atomic; connect with more, "
                     "to a peer that has responder resources"};
    }
    return queues_->check_send(request, earlier);
}

Result<void> QueuePair::post_send(const verbs::SendRequest& request) {
    TWINPATH_TRY(check_send(request, 0));
    SendWork& work = queues_->post_send(request);
    if (state_ == QpState::error) {
        queues_->flush();
    } else if (datagrams_) {
        datagrams_->on_posted();
    } else {
        requester_->on_posted(work);
        responder_->hasten_ack();
    }
    return {};
}

Result<void> QueuePair::post_receive(const verbs::ReceiveRequest& request) {
    TWINPATH_TRY(check_live());
    if (state_ == QpState::reset) {
        return wrong_state("take a receive", QpState::init);
    }
    TWINPATH_TRY(queues_->post_receive(request));
    if (state_ == QpState::error) {
        queues_->flush();
    }
    return {};
}

void QueuePair::on_packet(const InboundPacket& inbound, const wire::Packet& packet) {
    Counters& counters = engine().counters;
    const bool is_datagram = packet.operation == wire::Operation::datagram;
    if (is_datagram != (type_ == QpType::unreliable_datagram)) {
        ++counters.dropped_bad_opcode;
    } else if (responder_) {
        on_connected_packet(inbound, packet);
    } else if (datagrams_ && state_ != QpState::error) {
        datagrams_->on_datagram(inbound.source, packet, inbound.bytes.size());
    } else {
        ++counters.dropped_qp_not_ready;
    }
}

void QueuePair::on_connected_packet(const InboundPacket& inbound, const wire::Packet& packet) {
    Counters& counters = engine().counters;
    if (inbound.source != path_.peer) {
        ++counters.dropped_wrong_source;
        return;
    }
    if (inbound.integrity == Integrity::unchecked) {
        icrc_check_ = verbs::IcrcCheck::none;
    } else if (inbound.integrity == Integrity::solved && icrc_check_ == verbs::IcrcCheck::exact) {
        ++counters.dropped_inexact_icrc;
        return;
    }
    if (packet.operation == wire::Operation::congestion_notification) [[unlikely]] {
        return on_congestion_notification();
    }
    if (inbound.met_congestion) [[unlikely]] {
        responder_->on_marked_packet();
    }
    if (on_next_packet_ != nullptr) {
        std::exchange(on_next_packet_, nullptr)->schedule();
    }
    if (!wire::is_response(packet.operation)) {
        responder_->on_request(packet);
    } else if (state_ == QpState::ready_to_send) {
        requester_->on_response(packet);
    } else {
        ++counters.dropped_qp_not_ready;
    }
}

// It does not say whether requests or READ responses were marked.
void QueuePair::on_congestion_notification() {
    ++engine().counters.cnps_received;
    responder_->slow_down();
    if (requester_) {
        requester_->slow_down();
    }
}

Result<void> QueuePair::check_connectable() const {
    if (type_ != QpType::reliable_connection) {
        return Error{Errc::invalid_argument, "a UD queue pair cannot be connected; use an RC one"};
    }
    return check_state(QpState::init, "connect");
}

void QueuePair::set_peer_guid(verbs::Guid guid) {
    peer_is_twinpath_ = is_twinpath_guid(guid);
    responder_->note_peer(peer_is_twinpath_);
    // Twinpath's links send IP IDs that can be predicted, so any other ID means damage.
    if (peer_is_twinpath_) {
        icrc_check_ = verbs::IcrcCheck::exact;
    }
}

void QueuePair::agree_on_bundles(bool is_agreed) {
    queues_->bundling().set_agreed(is_agreed && peer_is_twinpath_);
}

Result<void> QueuePair::check_state(QpState needed, std::string_view action) const {
    if (state_ == needed) {
        return {};
    }
    TWINPATH_TRY(check_live());
    return wrong_state(action, needed);
}

Error QueuePair::wrong_state(std::string_view action, QpState needed) const {
    return {Errc::invalid_state,
            fmt::format("a queue pair cannot {} in state '{}'; bring it to '{}' first", action,
                        verbs::describe(state_), verbs::describe(needed))};
}

}  // namespace twinpath::emu
