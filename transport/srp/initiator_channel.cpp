#include "transport/srp/initiator_channel.hpp"

#include <fmt/core.h>

namespace twinpath::srp {
namespace {

// Beyond the commands: task management, and the target's own requests.
constexpr size_t kSpareSlots = 4;
// A response with the longest sense data is under 300 bytes.
constexpr size_t kReceiveSize = 512;
constexpr size_t kPollBatch = 32;
constexpr int64_t kMaxCredits = 1 << 24;

// Linux's target holds a write until its RDMA READ ends, and a LUN reset waits for that. With
// 7 retries Soft-RoCE would never give up on a dead path.
constexpr uint8_t kPeerRetryCount = 6;

// The consumer flags tell the three kinds of work apart, even when a request has failed.
constexpr verbs::WorkFlag kIsReceive = verbs::WorkFlag::consumer0;
constexpr verbs::WorkFlag kIsProbe = verbs::WorkFlag::consumer1;

Error broken_protocol(std::string_view what) {
    return {Errc::malformed, fmt::format("the target {}; check that it is an SRP target", what)};
}

}  // namespace

Result<std::unique_ptr<InitiatorChannel>> InitiatorChannel::open(Scheduler& scheduler,
                                                                 verbs::Context& context,
                                                                 const ChannelOptions& options,
                                                                 ChannelObserver& observer) {
    std::unique_ptr<InitiatorChannel> channel(new InitiatorChannel(scheduler, options, observer));
    TWINPATH_TRY(channel->create_queues(context));
    TWINPATH_TRY(channel->connect(context));
    return channel;
}

InitiatorChannel::InitiatorChannel(Scheduler& scheduler, const ChannelOptions& options,
                                   ChannelObserver& observer)
    : scheduler_(scheduler),
      options_(options),
      observer_(observer),
      report_closed_(scheduler,
                     [this] {
                         const ChannelFailure failure = std::move(failure_);
                         observer_.on_closed(failure);
                     }),
      slot_count_(options.queue_depth + kSpareSlots) {}

Result<void> InitiatorChannel::create_queues(verbs::Context& context) {
    const auto slots = static_cast<uint32_t>(slot_count_);
    TWINPATH_ASSIGN(send_memory_, PageBuffer::allocate(slot_count_ * options_.max_iu));
    TWINPATH_ASSIGN(receive_memory_, PageBuffer::allocate(slot_count_ * kReceiveSize));
    // A domain of its own: no key of this login works on any other.
    TWINPATH_ASSIGN(domain_, context.create_protection_domain(this));
    // Readable by the target, since an indirect command is its own descriptor table.
    TWINPATH_ASSIGN(send_region_,
                    domain_->register_memory(send_memory_.bytes(), verbs::Access::remote_read));
    TWINPATH_ASSIGN(receive_region_,
                    domain_->register_memory(receive_memory_.bytes(), verbs::Access::local_write));
    const auto wake = [](verbs::ConsumerContext channel) {
        static_cast<InitiatorChannel*>(channel)->drain_completions();
    };
    const bool stages = options_.carries_data && context.device().attributes().stages_data;
    const uint32_t loans = stages ? options_.queue_depth : 0;
    TWINPATH_ASSIGN(
        completions_,
        context.create_completion_queue(
            {.capacity = 2 * (slots + loans) + 1, .consumer_context = this, .on_wake = wake}));
    TWINPATH_ASSIGN(queue_pair_,
                    domain_->create_queue_pair({.send_completions = completions_.get(),
                                                .receive_completions = completions_.get(),
                                                .send_depth = slots + 1,
                                                .receive_depth = slots,
                                                .consumer_context = this,
                                                .max_loans = loans}));
    TWINPATH_TRY(queue_pair_->move_to_init(
        {.remote_access = {verbs::Access::remote_read, verbs::Access::remote_write}}));
    for (size_t slot = 0; slot < slot_count_; ++slot) {
        TWINPATH_TRY(post_receive(slot));
    }
    return {};
}

Result<void> InitiatorChannel::connect(verbs::Context& context) {
    const std::vector<std::byte> login =
        encode(LoginRequest{.tag = login_tag(options_.epoch),
                            .nexus = options_.nexus,
                            .max_initiator_iu = options_.max_iu,
                            .immediate_offset = kImmediateOffset,
                            .is_sole_target = options_.is_sole_target});
    const verbs::ConnectOptions connect{.remote = options_.portal,
                                        .connection = {.private_data = login},
                                        .max_mtu = options_.max_mtu,
                                        .ack_timeout_code = options_.ack_timeout_code,
                                        .peer_retry_count = kPeerRetryCount,
                                        .timeout = options_.connect_timeout};
    TWINPATH_ASSIGN(connection_, context.connect(*queue_pair_, connect, *this));
    return {};
}

void InitiatorChannel::on_established(ConstBytes private_data) {
    const std::optional<LoginResponse> response = parse_login_response(private_data);
    if (!response) {
        return close(broken_protocol("accepted without a login response"));
    }
    const bool is_usable = response->request_limit > 0 &&
                           response->max_initiator_iu >= kCommandHeaderSize + sizeof(Descriptor);
    if (!is_usable && !only_fences(options_.epoch)) {
        return close(broken_protocol("granted too little to send a command"));
    }
    login_ = *response;
    login_.max_initiator_iu = std::min(login_.max_initiator_iu, options_.max_iu);
    credits_ = login_.request_limit;
    last_progress_ = scheduler_.now();
    state_ = State::open;
    observer_.on_logged_in();
    drain_completions();
}

void InitiatorChannel::on_connect_failed(const verbs::ConnectFailure& failure) {
    failure_.reject = parse_login_reject(failure.private_data);
    failure_.connection_reject = failure.reject_reason;
    close(failure_.reject ? Error{Errc::rejected, explain(*failure_.reject, options_.nexus)}
                          : failure.error);
}

void InitiatorChannel::on_disconnected() {
    close({Errc::unreachable, "the target disconnected"});
}

void InitiatorChannel::close(Error reason) {
    if (state_ == State::closed) {
        return;
    }
    state_ = State::closed;
    failure_.error = std::move(reason);
    connection_.reset();
    report_closed_.schedule();
}

void InitiatorChannel::drain_completions() {
    // Arm first: what arrives after the last poll then wakes us again.
    completions_->arm(verbs::WakeOn::any);
    std::array<verbs::Completion, kPollBatch> batch;
    size_t count = batch.size();
    while (count == batch.size() && is_open()) {
        count = completions_->poll(batch);
        for (size_t i = 0; i < count && is_open(); ++i) {
            complete(batch[i]);
        }
    }
    send_replies();
    if (is_open()) {
        observer_.on_progress();
    }
}

void InitiatorChannel::complete(const verbs::Completion& completion) {
    if (completion.status == verbs::WorkStatus::flushed) {
        return close({Errc::unreachable, "the target disconnected, or the queue pair failed"});
    }
    if (completion.status != verbs::WorkStatus::success) {
        return close({Errc::io_error,
                      fmt::format("the queue pair failed: {}", describe(completion.status))});
    }
    last_progress_ = waiting_since_ = scheduler_.now();
    if (completion.flags.has(kIsReceive)) {
        const size_t slot = completion.id;
        receive(receive_memory_.bytes().subspan(slot * kReceiveSize, completion.length));
        if (const Result<void> posted = post_receive(slot); !posted) {
            close(posted.error());
        }
        return;
    }
    answered_send_time_ = Instant(Duration(completion.id));
    if (completion.flags.has(kIsProbe)) {
        probe_outstanding_ = false;
    } else {
        ++sends_completed_;
    }
}

void InitiatorChannel::receive(ConstBytes iu) {
    const std::optional<TargetIu> message = parse_target_iu(iu);
    if (!message) {
        // It may have carried credits or a command's end, so the channel cannot go on.
        return close(broken_protocol("sent a malformed message"));
    }
    if (const auto* response = std::get_if<Response>(&*message)) {
        add_credits(response->credits);
        observer_.on_response(*response);
    } else if (const auto* request = std::get_if<CreditRequest>(&*message)) {
        add_credits(request->credits);
        replies_.emplace_back(CreditResponse{request->tag});
    } else if (const auto* event = std::get_if<AsyncEventRequest>(&*message)) {
        add_credits(event->credits);
        replies_.emplace_back(AsyncEventResponse{event->tag});
        observer_.on_async_event(event->lun, event->sense);
    } else {
        close({Errc::unreachable, fmt::format("the target logged us out (reason {:#x})",
                                              std::get<TargetLogout>(*message).reason)});
    }
    if (replies_.size() > slot_count_) {
        close(broken_protocol("sends requests without waiting for the replies"));
    }
}

void InitiatorChannel::add_credits(int32_t delta) {
    const int64_t sum = int64_t{credits_} + delta;
    credits_ = static_cast<int32_t>(std::clamp(sum, -kMaxCredits, kMaxCredits));
}

Result<void> InitiatorChannel::post_receive(size_t slot) {
    const verbs::LocalSegment segment = receive_region_.local(slot * kReceiveSize, kReceiveSize);
    return queue_pair_->post_receive({.id = slot, .flags = kIsReceive, .segments = {&segment, 1}});
}

bool InitiatorChannel::can_send(int32_t credits_needed) const {
    return is_open() && credits_ >= credits_needed &&
           sends_posted_ - sends_completed_ < slot_count_;
}

size_t InitiatorChannel::room_for_commands() const {
    const int32_t kept_back = login_.request_limit > 1 ? 1 : 0;
    if (!can_send(kept_back + 1)) {
        return 0;
    }
    return std::min<size_t>(credits_ - kept_back, slot_count_ - (sends_posted_ - sends_completed_));
}

void InitiatorChannel::send(Command command, size_t min_size) {
    assert(can_send_command());
    command.data.table =
        Descriptor::of(send_region_.remote(next_send_offset() + kIndirectListOffset),
                       command.data.descriptors.size_bytes());
    const Bytes buffer = next_send_buffer();
    const size_t length = encode(command, buffer);
    const size_t padded = std::clamp<size_t>(min_size, length, login_.max_initiator_iu);
    std::ranges::fill(buffer.subspan(length, padded - length), std::byte{0});
    --credits_;
    post_next_send_buffer(padded);
}

void InitiatorChannel::send(const TaskManagement& request) {
    assert(can_send_task_management());
    --credits_;
    post_next_send_buffer(encode(request, next_send_buffer()));
}

void InitiatorChannel::send_replies() {
    const auto encode_reply = [this](const auto& reply) {
        return encode(reply, next_send_buffer());
    };
    while (!replies_.empty() && can_send(INT32_MIN)) {
        post_next_send_buffer(std::visit(encode_reply, replies_.front()));
        replies_.pop_front();
    }
}

size_t InitiatorChannel::next_send_offset() const {
    return sends_posted_ % slot_count_ * options_.max_iu;
}

Bytes InitiatorChannel::next_send_buffer() {
    return send_memory_.bytes().subspan(next_send_offset(), options_.max_iu);
}

void InitiatorChannel::post_next_send_buffer(size_t length) {
    const verbs::LocalSegment segment = send_region_.local(next_send_offset(), length);
    post({.opcode = verbs::Opcode::send, .segments = {&segment, 1}});
    ++sends_posted_;
}

void InitiatorChannel::probe() {
    if (is_open() && !probe_outstanding_) {
        post({.opcode = verbs::Opcode::rdma_write, .flags = kIsProbe});
        probe_outstanding_ = true;
    }
}

void InitiatorChannel::post(verbs::SendRequest request) {
    if (!silent_since()) {
        waiting_since_ = scheduler_.now();
    }
    // The completion hands the time back, so every send also serves as a probe.
    request.id = scheduler_.now().time_since_epoch().count();
    if (const Result<void> posted = queue_pair_->post_send(request); !posted) {
        close(posted.error());
    }
}

std::optional<Instant> InitiatorChannel::silent_since() const {
    if (sends_posted_ == sends_completed_ && !probe_outstanding_) {
        return std::nullopt;
    }
    return waiting_since_;
}

}  // namespace twinpath::srp
