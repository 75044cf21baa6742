#include "hca_emu/rc/responder.hpp"

#include "hca_emu/limits.hpp"

namespace twinpath::emu {
namespace {

using verbs::Access;
using verbs::WorkStatus;
using wire::Operation;
namespace syndrome = wire::syndrome;

// How much of what earlier requests are owed is sent before a fatal NAK.
constexpr int kPacketsBeforeRefusal = 256;

// On a UDP socket an ACK costs as much as a command, so those of SENDs and WRITEs are gathered.
constexpr Duration kLazyAckDelay = 200us;
constexpr uint32_t kMostUnacknowledged = 24;

bool needs_reply(const wire::Packet& request) {
    return request.operation != Operation::send && request.operation != Operation::write;
}

KeyedRange range_of(const wire::RdmaHeader& header) {
    return {header.key.get(), header.address.get(), header.length.get()};
}

}  // namespace

Responder::Responder(WorkQueues& queues, const verbs::ReceiveAttributes& path,
                     Flags<Access> remote_access)
    : queues_(queues),
      engine_(queues.engine()),
      path_(path),
      remote_access_(remote_access),
      expected_(path.expected_psn),
      gap_(engine_.scheduler, engine_.counters, [this] { owe(Answer::sequence_nak); }),
      atomic_results_(path.responder_resources),
      notifier_(engine_, path),
      pacing_timer_(engine_.scheduler, [this] { reply_sender_.wake(); }),
      lazy_ack_timer_(engine_.scheduler, [this] { owe(Answer::ack); }),
      reply_sender_(engine_.port, Sender::Kind::data, [this] { return send_reply(); }),
      answer_sender_(engine_.port, Sender::Kind::acknowledgements,
                     [this] { return send_answer(); }),
      throttle_(engine_.scheduler, reply_sender_) {
    replies_.reserve(2 * size_t{path.responder_resources});
}

void Responder::add_to(verbs::QueuePairStatus& status) const {
    status.last_progress = std::max(status.last_progress, last_progress_);
    status.delivered_packets += accepted_packets_;
    status.gaps += gap_.gaps();
    status.repeats = repeats_.repeats();
}

void Responder::note_peer(bool is_twinpath) {
    if (is_twinpath) {
        gap_.never_repeat();
    } else {
        invitations_.emplace(engine_.port);
    }
}

std::optional<size_t> Responder::max_invited_bytes() const {
    return invitations_ ? std::optional(invitations_->bytes()) : std::nullopt;
}

void Responder::hasten_ack() {
    if (lazy_ack_timer_.armed() && queues_.bundling().is_allowed() &&
        lazy_ack_timer_.deadline() - engine_.scheduler.now() < kLazyAckDelay / 2) {
        owe(Answer::ack);
    }
}

void Responder::on_marked_packet() {
    if (!is_stopped_) {
        notifier_.on_marked_packet();
    }
}

void Responder::stop() {
    if (lazy_ack_timer_.armed() && owed_ == Answer::none && !refusal_) {
        owed_ = Answer::ack;
    }
    send_answer();
    is_stopped_ = true;
    owed_ = Answer::none;
    replies_.clear();
    invitations_.reset();
    gap_.stop();
    throttle_.cancel();
    pacing_timer_.cancel();
    lazy_ack_timer_.cancel();
    reply_sender_.cancel();
    answer_sender_.cancel();
}

void Responder::on_request(const wire::Packet& packet) {
    if (is_stopped_) {
        ++engine_.counters.dropped_qp_not_ready;
        // Were the NAK lost, a requester that retries for ever would never learn of it.
        if (refusal_ && packet.ack_request) {
            send_acknowledge(refusal_->syndrome, refusal_->psn);
        }
        return;
    }
    const int32_t distance = packet.psn.ahead_of(expected_);
    if (distance == 0) {
        return on_expected(packet);
    }
    queues_.bundling().on_sign_of_loss();
    repeats_.on_unexpected(packet.psn, engine_.scheduler.now());
    if (distance < 0) {
        on_duplicate(packet);
    } else {
        ++engine_.counters.out_of_sequence_requests;
        gap_.on_early(packet.psn);
    }
}

void Responder::on_expected(const wire::Packet& packet) {
    const size_t mtu = to_underlying(path_.mtu);
    const bool has_right_size =
        packet.last ? packet.payload.size() <= mtu : packet.payload.size() == mtu;
    if (!is_in_order(packet) || !has_right_size || !has_resources_for(packet)) {
        refuse(syndrome::kInvalidRequest);
    } else if (packet.operation == Operation::send) {
        on_send(packet);
    } else if (packet.operation == Operation::write) {
        on_write(packet);
    } else if (packet.operation == Operation::read_request) {
        on_read(packet);
    } else {
        on_atomic(packet);
    }
}

bool Responder::is_in_order(const wire::Packet& packet) const {
    return message_ ? !packet.first && packet.operation == message_->operation : packet.first;
}

bool Responder::has_resources_for(const wire::Packet& packet) const {
    return !needs_reply(packet) || count_replies(false) < path_.responder_resources;
}

void Responder::on_send(const wire::Packet& packet) {
    if (packet.first && !queues_.begin_receive()) {
        report_not_ready();
        return;
    }
    Message message = message_.value_or(Message{Operation::send});
    const WorkStatus status = queues_.fill_receive(message.received, packet.payload);
    if (status != WorkStatus::success) {
        queues_.complete_receive({.status = status, .opcode = verbs::Opcode::receive});
        refuse(status == WorkStatus::local_length_error ? syndrome::kInvalidRequest
                                                        : syndrome::kOperationError);
        return;
    }
    if (packet.extra == wire::Extra::invalidate &&
        !queues_.memory().invalidate(verbs::RKey{packet.extra_value.get()})) {
        refuse(syndrome::kAccessError);
        return;
    }
    message.received += static_cast<uint32_t>(packet.payload.size());
    if (packet.last) {
        complete_receive(packet, verbs::Opcode::receive, message.received);
    }
    accept_data(packet, message);
}

void Responder::on_write(const wire::Packet& packet) {
    Message message = message_.value_or(Message{Operation::write, 0, range_of(packet.rdma)});
    const KeyedRange& target = message.target;
    const size_t size = packet.payload.size();
    const size_t missing = target.length - message.received;
    if (target.length > kMaxMessageSize || (packet.last ? size != missing : size >= missing)) {
        refuse(syndrome::kInvalidRequest);
        return;
    }
    // A message that would go wrong further on must not write its beginning.
    const bool whole_is_bad = packet.first && !packet.last && !reach(target, Access::remote_write);
    const std::optional<Pieces> pieces =
        whole_is_bad
            ? std::nullopt
            : reach({target.key, target.address + message.received, size}, Access::remote_write);
    if (!pieces) {
        refuse(syndrome::kAccessError);
        return;
    }
    const bool has_immediate = packet.extra == wire::Extra::immediate;
    if (has_immediate && !queues_.begin_receive()) {
        report_not_ready();
        return;
    }
    if (!packet.last) {
        prefetch_after(*pieces);
    }
    scatter(packet.payload, *pieces);
    message.received += static_cast<uint32_t>(size);
    if (has_immediate) {
        complete_receive(packet, verbs::Opcode::receive_rdma_write_with_immediate,
                         message.received);
    }
    accept_data(packet, message);
}

void Responder::on_read(const wire::Packet& packet) {
    const Reply reply = reply_to_read(packet);
    if (reply.source.length > kMaxMessageSize) {
        refuse(syndrome::kInvalidRequest);
    } else if (!reach(reply.source, Access::remote_read)) {
        refuse(syndrome::kAccessError);
    } else {
        accept_fetch(reply);
    }
}

void Responder::on_atomic(const wire::Packet& packet) {
    const wire::AtomicHeader& atomic = packet.atomic;
    uint64_t value = 0;
    if (atomic.address.get() % sizeof(value) != 0) {
        refuse(syndrome::kInvalidRequest);
        return;
    }
    const std::optional<Pieces> pieces =
        reach({atomic.key.get(), atomic.address.get(), sizeof(value)}, Access::remote_atomic);
    if (!pieces) {
        refuse(syndrome::kAccessError);
        return;
    }
    const Bytes value_bytes = std::as_writable_bytes(std::span(&value, 1));
    gather(*pieces, value_bytes);
    const uint64_t original = value;
    if (packet.operation == Operation::fetch_and_add) {
        value += atomic.swap_or_add.get();
    } else if (value == atomic.compare.get()) {
        value = atomic.swap_or_add.get();
    }
    scatter(value_bytes, *pieces);

    if (atomic_results_.full()) {
        atomic_results_.pop();
    }
    atomic_results_.push() = {packet.psn, original};
    accept_fetch({.psn = packet.psn, .end = packet.psn + 1, .original_value = original});
}

void Responder::on_duplicate(const wire::Packet& packet) {
    ++engine_.counters.duplicate_requests;
    if (!needs_reply(packet)) {
        owe(Answer::ack);
        return;
    }
    // No NAK for one that cannot be answered: the requester may have had its answer long ago.
    std::optional<Reply> reply = repeat_of(packet);
    if (!reply) {
        ++engine_.counters.dropped_stale_duplicates;
        return;
    }
    if (!reply->original_value && pacer_.on_repeated_read(engine_.scheduler.now())) {
        ++engine_.counters.read_slowdowns;
    }
    const auto place = std::ranges::find_if(
        replies_, [&](const Reply& queued) { return queued.end.ahead_of(reply->end) >= 0; });
    if (place != replies_.end() && place->end == reply->end) {
        reply->is_repeat = place->is_repeat;
        *place = *reply;
    } else if (count_replies(true) < path_.responder_resources) {
        reply->is_repeat = true;
        replies_.insert(place, *reply);
    } else {
        ++engine_.counters.dropped_stale_duplicates;
    }
    reply_sender_.wake();
}

std::optional<Responder::Reply> Responder::repeat_of(const wire::Packet& packet) {
    if (packet.operation == Operation::read_request) {
        const Reply reply = reply_to_read(packet);
        if (reply.source.length > kMaxMessageSize || reply.end.ahead_of(expected_) > 0 ||
            !reach(reply.source, Access::remote_read)) {
            return std::nullopt;
        }
        return reply;
    }
    for (uint64_t newer = atomic_results_.tail(); newer > atomic_results_.head(); --newer) {
        const AtomicResult& result = atomic_results_.at(newer - 1);
        if (result.psn == packet.psn) {
            return Reply{
                .psn = result.psn, .end = result.psn + 1, .original_value = result.original_value};
        }
    }
    return std::nullopt;
}

Responder::Reply Responder::reply_to_read(const wire::Packet& packet) const {
    const uint32_t packets = wire::packets_for(packet.rdma.length.get(), path_.mtu);
    // A requester that asks in small chunks paces itself.
    return {.psn = packet.psn,
            .end = packet.psn + packets,
            .source = range_of(packet.rdma),
            .is_paced = packets > kReadChunkPackets};
}

size_t Responder::count_replies(bool repeats) const {
    return std::ranges::count(replies_, repeats, &Reply::is_repeat);
}

std::optional<Pieces> Responder::reach(const KeyedRange& range, Access wanted) {
    if (range.length > 0 && !remote_access_.has(wanted)) {
        return std::nullopt;
    }
    return queues_.memory().find(range, wanted);
}

void Responder::complete_receive(const wire::Packet& packet, verbs::Opcode opcode,
                                 uint32_t length) {
    verbs::Completion completion{.opcode = opcode, .length = length};
    if (packet.extra == wire::Extra::immediate) {
        completion.immediate = packet.extra_value.get();
    } else if (packet.extra == wire::Extra::invalidate) {
        completion.invalidated = verbs::RKey{packet.extra_value.get()};
    }
    queues_.complete_receive(completion, packet.solicited);
}

void Responder::accept_data(const wire::Packet& packet, const Message& message) {
    message_ = packet.last ? std::nullopt : std::optional(message);
    accept(expected_ + 1, packet.last);
    ++unacknowledged_;
    if (!packet.ack_request) {
        return;
    }
    // An empty message is a probe, and a request in mid-message comes from a full window.
    if (path_.gathers_acks && packet.last && message.received > 0 &&
        unacknowledged_ < kMostUnacknowledged) {
        lazy_ack_timer_.arm_by(engine_.scheduler.now() + kLazyAckDelay);
    } else {
        owe(Answer::ack);
    }
}

void Responder::accept_fetch(const Reply& reply) {
    accept(reply.end, true);
    unacknowledged_ = 0;
    lazy_ack_timer_.cancel();
    if (owed_ == Answer::ack) {
        owed_ = Answer::none;  // the reply acknowledges all that came before
    }
    replies_.push_back(reply);
    reply_sender_.wake();
}

void Responder::accept(verbs::Psn next, bool ends_message) {
    accepted_packets_ += next.ahead_of(expected_);
    expected_ = next;
    repeats_.on_progress();
    last_progress_ = engine_.scheduler.now();
    gap_.on_accepted();
    if (ends_message) {
        ++message_number_;
    }
    if (owed_ == Answer::rnr_nak) {
        owed_ = Answer::ack;
    }
}

void Responder::report_not_ready() {
    gap_.on_not_ready();
    owe(Answer::rnr_nak);
}

// Refuses the expected packet, which ends the connection.
void Responder::refuse(uint8_t syndrome) {
    for (int sent = 0; sent < kPacketsBeforeRefusal; ++sent) {
        if (send_reply() != SendOutcome::more) {
            break;
        }
    }
    if (!is_stopped_) {
        fail({syndrome, expected_});
    }
}

void Responder::fail(const Refusal& refusal) {
    ++engine_.counters.fatal_naks_sent;
    refusal_ = refusal;
    owed_ = Answer::none;
    send_acknowledge(refusal.syndrome, refusal.psn);

    QueuePairControl& control = queues_.control();
    if (refusal.syndrome == syndrome::kAccessError) {
        control.raise(verbs::EventKind::qp_access_error);
    } else if (refusal.syndrome == syndrome::kInvalidRequest) {
        control.raise(verbs::EventKind::qp_request_error);
    } else {
        control.raise(verbs::EventKind::qp_fatal);
    }
    control.move_to_error();
}

// One answer serves a whole batch of packets. A NAK also acknowledges, so an ACK never replaces it.
void Responder::owe(Answer answer) {
    if (answer != Answer::ack || owed_ == Answer::none) {
        owed_ = answer;
    }
    answer_sender_.wake();
}

SendOutcome Responder::send_reply() {
    if (replies_.empty()) {
        if (owed_ != Answer::none) {
            answer_sender_.wake();
        }
        return SendOutcome::idle;
    }
    if (throttle_.must_wait()) {
        return SendOutcome::idle;
    }
    Reply& reply = replies_.front();
    if (reply.is_paced) {
        if (const std::optional<Instant> until = pacer_.must_wait_until(engine_.scheduler.now())) {
            pacing_timer_.arm_at(*until);
            return SendOutcome::idle;
        }
    }
    KeyedRange part = reply.source;
    part.length = std::min<size_t>(part.length, to_underlying(path_.mtu));
    const std::optional<Pieces> payload = reach(part, Access::remote_read);
    if (!payload) {
        return abandon_reply();
    }
    const wire::Headers headers{
        .operation =
            reply.original_value ? Operation::atomic_acknowledge : Operation::read_response,
        .first = !reply.has_started,
        .last = reply.psn + 1 == reply.end,
        .may_bundle = queues_.bundling().is_allowed(),
        .destination = path_.peer_queue_pair,
        .psn = reply.psn,
        .ack = {syndrome::kAck, message_number_},
        .original_value = reply.original_value.value_or(0),
    };
    if (!headers.last) {
        prefetch_after(*payload);
    }
    if (!engine_.port.send(path_.peer, headers, *payload)) {
        return SendOutcome::blocked;
    }
    throttle_.on_sent();
    if (reply.is_paced) {
        pacer_.on_sent();
    }
    reply.has_started = true;
    reply.psn = reply.psn + 1;
    reply.source.address += part.length;
    reply.source.length -= part.length;
    if (headers.last) {
        replies_.erase(replies_.begin());
    }
    return SendOutcome::more;
}

// The memory of the first reply has been taken away since the request came.
SendOutcome Responder::abandon_reply() {
    if (!replies_.front().is_repeat) {
        fail({syndrome::kAccessError, replies_.front().psn});
        return SendOutcome::idle;
    }
    ++engine_.counters.dropped_stale_duplicates;
    replies_.erase(replies_.begin());
    return SendOutcome::more;
}

SendOutcome Responder::send_answer() {
    // An answer that overtook a reply would tell the requester that the reply was lost.
    if (!replies_.empty()) {
        return SendOutcome::idle;
    }
    bool sent = true;
    switch (owed_) {
        case Answer::none:
            break;
        case Answer::ack:
            sent = send_acknowledge(syndrome::kAck, expected_ - 1);
            break;
        case Answer::sequence_nak:
            sent = send_acknowledge(syndrome::kSequenceError, expected_);
            engine_.counters.sequence_naks_sent += sent ? 1 : 0;
            break;
        case Answer::rnr_nak:
            sent = send_acknowledge(syndrome::kRnrKind | path_.rnr_timer_code, expected_);
            engine_.counters.rnr_naks_sent += sent ? 1 : 0;
            break;
    }
    if (!sent) {
        return SendOutcome::blocked;
    }
    if (std::exchange(owed_, Answer::none) != Answer::none) {
        unacknowledged_ = 0;
        lazy_ack_timer_.cancel();
    }
    return SendOutcome::idle;
}

bool Responder::send_acknowledge(uint8_t syndrome, verbs::Psn psn) {
    return engine_.port.send(path_.peer, {.operation = Operation::acknowledge,
                                          .may_bundle = queues_.bundling().is_allowed(),
                                          .destination = path_.peer_queue_pair,
                                          .psn = psn,
                                          .ack = {syndrome, message_number_}});
}

}  // namespace twinpath::emu
