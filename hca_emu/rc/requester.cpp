#include "hca_emu/rc/requester.hpp"

#include "hca_emu/wire/timers.hpp"

namespace twinpath::emu {
namespace {

using verbs::Opcode;
using verbs::WorkStatus;
using wire::Operation;

constexpr uint32_t kProbePackets = 2;
constexpr uint32_t kAckRequestsPerWindow = 4;
// A timer that is later than this shows that the process was not running.
constexpr Duration kStall = 50ms;

std::optional<Duration> patience_of(const verbs::SendAttributes& attributes) {
    const bool retries_for_ever =
        attributes.retry_count == verbs::kRetryForever && !attributes.always_gives_up;
    if (retries_for_ever || attributes.ack_timeout_code == 0) {
        return std::nullopt;
    }
    return (attributes.retry_count + 1) * wire::ack_timeout(attributes.ack_timeout_code);
}

bool is_write(Opcode opcode) {
    return opcode == Opcode::rdma_write || opcode == Opcode::rdma_write_with_immediate;
}

void describe_end_of_message(const SendWork& work, wire::Headers& headers) {
    if (work.opcode == Opcode::send_with_invalidate) {
        headers.extra = wire::Extra::invalidate;
        headers.extra_value = to_underlying(work.invalidate);
    } else if (work.opcode == Opcode::send_with_immediate ||
               work.opcode == Opcode::rdma_write_with_immediate) {
        headers.extra = wire::Extra::immediate;
        headers.extra_value = work.immediate;
    }
    headers.solicited =
        work.flags.has(verbs::WorkFlag::solicited) && work.opcode != Opcode::rdma_write;
}

}  // namespace

Requester::Requester(WorkQueues& queues, const verbs::ReceiveAttributes& path,
                     const verbs::SendAttributes& attributes, bool peer_is_twinpath)
    : queues_(queues),
      sends_(queues.sends()),
      engine_(queues.engine()),
      path_(path),
      attributes_(attributes),
      peer_is_twinpath_(peer_is_twinpath),
      patience_(patience_of(attributes)),
      window_(engine_.port, path.mtu),
      chunk_packets_(std::min(kReadChunkPackets, window_.capacity() / 2)),
      next_work_(sends_.head()),
      sender_(engine_.port, Sender::Kind::data, [this] { return send_one(); }),
      throttle_(engine_.scheduler, sender_),
      timer_(engine_.scheduler, [this] { on_timer(); }) {}

void Requester::add_to(verbs::QueuePairStatus& status) const {
    status.retransmitted_packets = retransmitted_packets_;
    status.last_progress = std::max(status.last_progress, last_progress_);
    status.round_trip = round_trip_.get();
    status.delivered_packets += acknowledged_;
    status.gaps += gaps_;
}

void Requester::on_posted(SendWork& work) {
    work.first_packet = unassigned_;
    work.packets = is_local(work.opcode) ? 0 : wire::packets_for(work.length, path_.mtu);
    work.has_faulted = false;
    unassigned_ = work.end_packet();
    update_share_of_link();
    sender_.wake();
}

void Requester::stop() {
    phase_ = Phase::stopped;
    sender_.cancel();
    throttle_.cancel();
    timer_.cancel();
    update_share_of_link();
}

SendOutcome Requester::send_one() {
    if (phase_ == Phase::rnr_waiting || phase_ == Phase::stopped || next_work_ == sends_.tail()) {
        return SendOutcome::idle;
    }
    SendWork& work = sends_.at(next_work_);
    if (work.has_faulted || is_local(work.opcode)) {
        // Completions keep their order, and earlier requests may still need the key.
        return next_work_ == sends_.head() ? finish_locally(work) : SendOutcome::idle;
    }
    const bool is_starting = next_ == work.first_packet && next_ == never_sent_;
    if (is_starting && work.flags.has(verbs::WorkFlag::fence) && fetches_in_flight_ > 0) {
        return SendOutcome::idle;
    }
    // A request with bad memory must not reach the peer, even in part.
    const bool needs_check = is_starting && (work.packets > 1 || fetches(work.opcode));
    if (needs_check && !queues_.payload_of(work, 0, work.length)) {
        work.has_faulted = true;
        return SendOutcome::more;
    }
    return fetches(work.opcode) ? send_fetch(work) : send_data(work);
}

SendOutcome Requester::finish_locally(const SendWork& work) {
    const WorkStatus status =
        work.has_faulted ? WorkStatus::local_protection_error : queues_.carry_out(work);
    if (status != WorkStatus::success) {
        fail(status);
        return SendOutcome::idle;
    }
    queues_.complete_oldest_send(WorkStatus::success);
    ++next_work_;
    return SendOutcome::more;
}

SendOutcome Requester::send_data(SendWork& work) {
    const uint32_t limit = window();
    const uint64_t in_flight = next_ - acknowledged_;
    // If the window has shrunk under packets that asked for no ACK, one more has to ask.
    if ((in_flight >= limit && sent_since_ack_request_ == 0) || throttle_.must_wait()) {
        return SendOutcome::idle;
    }
    const uint32_t mtu = to_underlying(path_.mtu);
    const auto offset = static_cast<uint32_t>(next_ - work.first_packet) * mtu;
    const std::optional<Pieces> payload =
        queues_.payload_of(work, offset, std::min(mtu, work.length - offset));
    if (!payload) {
        work.has_faulted = true;
        return SendOutcome::more;
    }
    wire::Headers headers{
        .operation = is_write(work.opcode) ? Operation::write : Operation::send,
        .first = next_ == work.first_packet,
        .last = next_ + 1 == work.end_packet(),
        .may_bundle = queues_.bundling().is_allowed(),
        .destination = path_.peer_queue_pair,
        .psn = psn_of(next_),
        .rdma = {work.remote.address, to_underlying(work.remote.key), work.length},
    };
    if (headers.last) {
        describe_end_of_message(work, headers);
    } else {
        prefetch_after(*payload);
    }
    headers.ack_request = headers.last || in_flight + 1 >= limit || throttle_.is_about_to_wait() ||
                          sent_since_ack_request_ + 1 >= limit / kAckRequestsPerWindow;
    if (!engine_.port.send(path_.peer, headers, *payload)) {
        return SendOutcome::blocked;
    }
    throttle_.on_sent();
    on_sent(work, 1, headers.ack_request);
    return SendOutcome::more;
}

SendOutcome Requester::send_fetch(const SendWork& work) {
    const auto index = static_cast<uint32_t>(next_ - work.first_packet);
    const uint32_t packets = end_of_chunk(work, index) - index;
    const uint64_t in_flight = next_ - acknowledged_;
    if (fetches_in_flight_ >= attributes_.initiator_depth ||
        (in_flight > 0 && in_flight + packets > window())) {
        return SendOutcome::idle;
    }
    wire::Headers headers{.ack_request = true,
                          .may_bundle = queues_.bundling().is_allowed(),
                          .destination = path_.peer_queue_pair,
                          .psn = psn_of(next_)};
    const uint32_t key = to_underlying(work.remote.key);
    if (work.opcode == Opcode::rdma_read) {
        const uint32_t mtu = to_underlying(path_.mtu);
        const uint32_t offset = index * mtu;
        headers.operation = Operation::read_request;
        headers.rdma = {work.remote.address + offset, key,
                        std::min(packets * mtu, work.length - offset)};
    } else {
        headers.operation = work.opcode == Opcode::fetch_and_add ? Operation::fetch_and_add
                                                                 : Operation::compare_and_swap;
        headers.atomic = {work.remote.address, key, work.swap_or_add, work.compare};
    }
    if (!engine_.port.send(path_.peer, headers)) {
        return SendOutcome::blocked;
    }
    ++fetches_in_flight_;
    on_sent(work, packets, true);
    return SendOutcome::more;
}

void Requester::on_sent(const SendWork& work, uint32_t packets, bool will_be_answered) {
    const Instant now = engine_.scheduler.now();
    if (next_ < never_sent_) {
        ++retransmitted_packets_;
        ++engine_.counters.retransmitted_packets;
    } else if (will_be_answered && !timed_packet_) {
        timed_packet_ = {next_, now};
    }
    if (next_ == acknowledged_) {
        waiting_since_ = now;
    }
    sent_since_ack_request_ = will_be_answered ? 0 : sent_since_ack_request_ + 1;
    next_ += packets;
    never_sent_ = std::max(never_sent_, next_);
    if (next_ == work.end_packet()) {
        ++next_work_;
    }
    watch_for_silence();
}

uint32_t Requester::window() const {
    return phase_ == Phase::probing ? kProbePackets : window_.size();
}

// Chunks have fixed bounds, because a responder repeats only what lies within one earlier request.
uint32_t Requester::end_of_chunk(const SendWork& work, uint32_t index) const {
    return std::min((index / chunk_packets_ + 1) * chunk_packets_, work.packets);
}

void Requester::on_response(const wire::Packet& packet) {
    const int32_t distance = packet.psn.ahead_of(psn_of(acknowledged_));
    if (distance < 0) {
        ++engine_.counters.duplicate_responses;
        return;
    }
    const uint64_t number = acknowledged_ + distance;
    const uint8_t syndrome = packet.ack.syndrome;
    const bool is_acknowledge = packet.operation == Operation::acknowledge;
    // This NAK names the packet that the peer expects, which need not have been sent yet.
    const bool may_be_unsent = is_acknowledge && syndrome == wire::syndrome::kSequenceError;
    const bool is_positive = (syndrome & wire::syndrome::kKindMask) == wire::syndrome::kAckKind;
    if (number >= never_sent_ + (may_be_unsent ? 1 : 0) || (!is_acknowledge && !is_positive)) {
        ++engine_.counters.dropped_stray_responses;
    } else if (!is_acknowledge) {
        on_fetched(packet, number);
    } else if (is_positive) {
        acknowledge_up_to(number + 1);
    } else {
        on_nak(syndrome, number);
    }
}

void Requester::on_nak(uint8_t syndrome, uint64_t number) {
    if ((syndrome & wire::syndrome::kKindMask) == wire::syndrome::kRnrKind) {
        on_rnr_nak(syndrome - wire::syndrome::kRnrKind, number);
        return;
    }
    switch (syndrome) {
        case wire::syndrome::kSequenceError:
            ++engine_.counters.sequence_naks_received;
            if (acknowledge_up_to(number) && number < never_sent_) {
                on_loss_reported();
            }
            break;
        case wire::syndrome::kInvalidRequest:
            on_fatal_nak(WorkStatus::remote_invalid_request, number);
            break;
        case wire::syndrome::kAccessError:
            on_fatal_nak(WorkStatus::remote_access_error, number);
            break;
        case wire::syndrome::kOperationError:
            on_fatal_nak(WorkStatus::remote_operation_error, number);
            break;
        default:
            ++engine_.counters.dropped_stray_responses;
    }
}

void Requester::on_rnr_nak(uint8_t timer_code, uint64_t number) {
    ++engine_.counters.rnr_naks_received;
    if (!acknowledge_up_to(number) || phase_ == Phase::rnr_waiting) {
        return;
    }
    if (attributes_.rnr_retry_count != verbs::kRetryForever &&
        rnr_retries_++ == attributes_.rnr_retry_count) {
        fail(WorkStatus::rnr_retries_exceeded);
        return;
    }
    silence_ = Duration::zero();
    last_progress_ = engine_.scheduler.now();
    phase_ = Phase::rnr_waiting;
    timed_packet_.reset();
    go_back();
    timer_.arm_after(wire::rnr_delay(timer_code));
}

void Requester::on_fatal_nak(WorkStatus status, uint64_t number) {
    ++engine_.counters.fatal_naks_received;
    acknowledge_up_to(number);
    // The responses to these were lost, and the peer will not send them again.
    while (sends_.front().end_packet() <= number) {
        queues_.complete_oldest_send(WorkStatus::flushed);
    }
    fail(status);
}

// The position of a READ response in its message is not checked: Linux answers a READ that resumes
// partway with Middle and Last packets alone.
void Requester::on_fetched(const wire::Packet& packet, uint64_t number) {
    if (!acknowledge_up_to(number)) {
        return;
    }
    SendWork& work = sends_.front();
    const uint32_t mtu = to_underlying(path_.mtu);
    const auto index = static_cast<uint32_t>(number - work.first_packet);
    const uint32_t offset = index * mtu;

    const bool is_read = packet.operation == Operation::read_response;
    const uint64_t original_value = packet.original_value.get();
    const ConstBytes data = is_read ? packet.payload : std::as_bytes(std::span(&original_value, 1));
    const bool matches = is_read ? work.opcode == Opcode::rdma_read : is_atomic(work.opcode);
    if (!matches || data.size() != std::min(mtu, work.length - offset)) {
        fail(WorkStatus::bad_response);
        return;
    }
    const std::optional<Pieces> destination = queues_.payload_of(work, offset, data.size());
    if (!destination) {
        fail(WorkStatus::local_protection_error);
        return;
    }
    if (index + 1 < work.packets) {
        prefetch_after(*destination);
    }
    scatter(data, *destination);
    if (number < next_ && index + 1 == end_of_chunk(work, index)) {
        --fetches_in_flight_;
    }
    advance_to(number + 1);
}

// The peer has carried out everything before `end`. Returns false if that includes a READ or an
// atomic whose response is missing, which is then asked for again.
bool Requester::acknowledge_up_to(uint64_t end) {
    while (acknowledged_ < end) {
        const SendWork& work = sends_.front();
        if (fetches(work.opcode)) {
            ++engine_.counters.read_response_gaps;
            on_loss_reported();
            return false;
        }
        advance_to(std::min(end, work.end_packet()));
    }
    return true;
}

// `end` lies within the oldest request, or at its end.
void Requester::advance_to(uint64_t end) {
    const Instant now = engine_.scheduler.now();
    window_.on_delivered(end - acknowledged_);
    acknowledged_ = end;
    if (end == sends_.front().end_packet()) {
        queues_.complete_oldest_send(WorkStatus::success);
    }
    if (timed_packet_ && timed_packet_->number < end) {
        take_round_trip(now);
    }
    timeout_.on_progress();
    if (next_ <= end) {
        // If we had gone back, the peer turns out to have more than we thought.
        resume_from_acknowledged();
    }
    phase_ = Phase::sending;
    waiting_since_ = last_progress_ = now;
    silence_ = Duration::zero();
    rnr_retries_ = 0;
    update_share_of_link();
    watch_for_silence();
    if (next_work_ != sends_.tail()) {
        sender_.wake();
    }
}

void Requester::take_round_trip(Instant now) {
    const Duration sample = now - timed_packet_->sent;
    if (timed_packet_->was_resent) {
        timeout_.on_ambiguous_round_trip(sample);
    } else {
        timeout_.on_round_trip(sample);
        window_.on_round_trip(sample);
    }
    // An ambiguous one may have been an outage, which the timeout has allowed for.
    round_trip_.on_round_trip(std::min(sample, timeout_.get()), now);
    timed_packet_.reset();
}

void Requester::on_loss_reported() {
    // What was in flight behind the lost packet goes on reporting the same loss.
    if (went_back_to_ == acknowledged_) {
        return;
    }
    ++gaps_;
    timeout_.end_back_off();
    if (starts_recovery()) {
        window_.on_loss();
    }
    timed_packet_.reset();
    go_back();
}

// The losses of one window shrink it once.
bool Requester::starts_recovery() {
    if (acknowledged_ < recovered_at_) {
        return false;
    }
    recovered_at_ = never_sent_;
    return true;
}

void Requester::go_back() {
    queues_.bundling().on_sign_of_loss();
    went_back_to_ = acknowledged_;
    update_share_of_link();
    resume_from_acknowledged();
    sender_.wake();
}

void Requester::resume_from_acknowledged() {
    next_ = acknowledged_;
    next_work_ = sends_.head();
    fetches_in_flight_ = 0;
    sent_since_ack_request_ = 0;
}

// A requester whose peer is silent leaves its share to the others.
void Requester::update_share_of_link() {
    window_.set_busy(phase_ == Phase::sending && acknowledged_ < unassigned_);
}

// Progress leaves the timer alone: when it fires too soon, it is armed again.
void Requester::watch_for_silence() {
    if (next_ > acknowledged_) {
        timer_.arm_by(waiting_since_ + time_to_wait());
    }
}

Duration Requester::time_to_wait() const {
    return patience_ ? std::min(timeout_.get(), *patience_ - silence_) : timeout_.get();
}

void Requester::on_timer() {
    if (phase_ == Phase::rnr_waiting) {
        phase_ = Phase::probing;
        sender_.wake();
        return;
    }
    const Duration overdue = engine_.scheduler.now() - (waiting_since_ + time_to_wait());
    if (next_ == acknowledged_ || overdue < Duration::zero()) {
        watch_for_silence();
        return;
    }
    ++engine_.counters.ack_timeouts;
    if (overdue < kStall) {
        silence_ += time_to_wait();
    }
    if (patience_ && silence_ >= *patience_) {
        fail(WorkStatus::retries_exceeded);
        return;
    }
    if (starts_recovery()) {
        window_.on_silence(timeout_.get());
    }
    timeout_.back_off();
    send_beacon();
    resend();
}

// If large packets are what gets lost, nothing else would tell the peer that we are trying. An
// empty WRITE with a PSN that it has had already is merely acknowledged.
void Requester::send_beacon() {
    const SendWork& oldest = sends_.front();
    if (peer_is_twinpath_ && !fetches(oldest.opcode) &&
        oldest.length > to_underlying(verbs::Mtu::b256)) {
        engine_.port.send(path_.peer, {.operation = Operation::write,
                                       .ack_request = true,
                                       .destination = path_.peer_queue_pair,
                                       .psn = psn_of(acknowledged_) - 1});
    }
}

void Requester::resend() {
    if (next_ == acknowledged_ || phase_ == Phase::rnr_waiting || phase_ == Phase::stopped) {
        return;
    }
    if (timed_packet_) {
        timed_packet_->was_resent = true;
    }
    phase_ = Phase::probing;
    go_back();
}

void Requester::fail(WorkStatus status) {
    queues_.complete_oldest_send(status);
    queues_.control().move_to_error();
}

verbs::Psn Requester::psn_of(uint64_t number) const {
    return attributes_.first_psn + static_cast<uint32_t>(number);
}

}  // namespace twinpath::emu
