#include "tools/target/srp/channel.hpp"

#include <utility>

#include "tools/target/event_kinds.hpp"
#include "transport/io/log.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::target {
namespace {

// One for the reply to a request of ours, and one so that an overspent credit is seen.
constexpr uint32_t kSpareReceives = 2;
// After those of the slots come the spaces for a request of ours and for T_LOGOUT.
constexpr uint32_t kOwnRequestSpace = 0;
constexpr uint32_t kLogoutSpace = 1;
constexpr uint32_t kSpareMessages = 2;

constexpr size_t kPollBatch = 32;
constexpr Duration kLogoutGrace = 1s;
constexpr Duration kFenceConnectionLifetime = 5s;

uint32_t request_limit_for(const Login& login) {
    const uint32_t most = login.port->attributes().max_queue_depth - kSpareReceives;
    return login.only_fences() ? 0 : std::min(login.port->limits().request_limit, most);
}

std::optional<uint16_t> immediate_offset_for(const Login& login) {
    const PortLimits& limits = login.port->limits();
    const std::optional<uint16_t> offset = login.request.immediate_offset;
    const bool is_usable = offset && *offset >= srp::kCommandHeaderSize + sizeof(Be32) &&
                           *offset < limits.max_initiator_iu;
    return is_usable && limits.immediate_data ? offset : std::nullopt;
}

}  // namespace

Channel::Channel(Services& services, const Login& login, Deferred& on_drained)
    : services_(services),
      login_(login),
      on_drained_(on_drained),
      request_limit_(request_limit_for(login)),
      immediate_offset_(immediate_offset_for(login)),
      credits_granted_(request_limit_),
      account_(services.buffers, login.peer),
      work_(services.scheduler, [this] { run(); }),
      tick_(services.scheduler, [this] { on_tick(); }) {
    for (uint32_t index = 0; index < 2 * request_limit_; ++index) {
        free_slots_.push_back(slots_.emplace_back(*this, index));
    }
    arrivals_.reserve(request_limit_ + kSpareReceives);
}

Result<void> Channel::accept(verbs::ConnectRequest& request, srp::OtherChannels other_channels) {
    const TargetOptions& options = services_.options;
    const Port& port = *login_.port;
    const uint32_t max_iu = port.limits().max_initiator_iu;
    TWINPATH_TRY(queues_.open(port,
                              {.receives = request_limit_ + kSpareReceives,
                               .receive_size = login_.only_fences() ? kMinIuSize : max_iu,
                               .messages = static_cast<uint32_t>(slots_.size()) + kSpareMessages},
                              [this] { poll_completions(); }));
    srp::LoginResponse response{.tag = login_.request.tag,
                                .request_limit = static_cast<int32_t>(request_limit_),
                                .max_initiator_iu = max_iu,
                                .max_target_iu = kMaxTargetIu,
                                .other_channels = other_channels,
                                .immediate_data = immediate_offset_.has_value()};
    if (options.fencing) {
        response.fencing = srp::FencingSupport{options.cache_incarnation};
    }
    TWINPATH_TRY(queues_.accept(request, srp::encode(response), *this));

    if (login_.only_fences()) {
        tick_.arm_after(kFenceConnectionLifetime);
        return {};
    }
    // An initiator that uses epochs learns of a restart from the cache incarnation instead.
    nexus_ = &services_.server.open_nexus({login_.request.nexus.initiator, port.index()},
                                          /*report_power_on=*/!login_.epoch);
    nexus_->note_login(login_.visitor, login_.epoch.has_value());
    tick_.arm_after(options.probe_interval);
    return {};
}

void Channel::on_established(ConstBytes) {
    if (state_ == State::accepted) {
        state_ = State::established;
    }
    sends_whole_pages_ = queues_.query().mtu >= verbs::Mtu::b4096;
    work_.schedule();
}

void Channel::on_connect_failed(const verbs::ConnectFailure& failure) {
    close(failure.error.message);
}

void Channel::on_disconnected() {
    close("the initiator disconnected");
}

void Channel::close(std::string_view reason) {
    if (!is_open()) {
        return;
    }
    if (!login_.only_fences()) {
        services_.events.record(kChannelClosedEvent, {login_.peer.to_string()},
                                fmt::format("port {}: closed the channel from {}: {}",
                                            login_.port->index(), login_.peer.to_string(), reason));
    }
    state_ = State::closed;
    queues_.close();
    tick_.cancel();
    for (Slot& slot : slots_) {
        drop_unless_executing(slot);
    }
    if (is_drained()) {
        on_drained_.schedule();
    }
}

void Channel::close_for_protocol_error(std::string_view reason) {
    ++services_.counters.protocol_errors;
    close(reason);
}

void Channel::fence(std::string_view reason) {
    close(reason);
    for (Slot& slot : slots_) {
        if (slot.phase == Slot::Phase::executing && !slot.aborted()) {
            ++services_.counters.aborted_tasks;
            slot.abort(Abort::silently);
        }
    }
}

void Channel::log_out() {
    if (state_ == State::accepted) {
        close("the target logged out");
    } else if (state_ == State::established) {
        state_ = State::logging_out;
        tick_.arm_after(kLogoutGrace);
        work_.schedule();
    }
}

void Channel::refresh() {
    may_have_news_ = services_.options.announce_by_async_event && nexus_ != nullptr &&
                     srp::epoch_of(login_.request.tag).has_value();
    work_.schedule();
}

ChannelStatus Channel::status() const {
    return {.port = login_.port->index(),
            .peer = login_.peer,
            .nexus = login_.request.nexus,
            .epoch = login_.epoch,
            .is_open = is_open(),
            .immediate_data = immediate_offset_.has_value(),
            .request_limit = request_limit_,
            .queue_depth = queue_depth_,
            .deepest_queue = deepest_queue_,
            .commands = commands_,
            .io = io_};
}

void Channel::poll_completions() {
    // Armed first, so that no completion can slip in between the last poll and the arming.
    queues_.completions().arm(verbs::WakeOn::any);
    std::array<verbs::Completion, kPollBatch> completions;
    size_t count = completions.size();
    while (count == completions.size() && is_open()) {
        count = queues_.completions().poll(completions);
        for (size_t i = 0; i < count && is_open(); ++i) {
            on_completion(completions[i]);
        }
    }
    work_.schedule();
}

void Channel::on_completion(const verbs::Completion& completion) {
    const bool is_receive = completion.flags.has(ChannelQueues::kReceiveFlag);
    if (is_receive && completion.status == verbs::WorkStatus::local_length_error) {
        close_for_protocol_error("it sent a message larger than agreed");
        return;
    }
    if (completion.status != verbs::WorkStatus::success) {
        const bool is_flushed = completion.status == verbs::WorkStatus::flushed;
        close(is_flushed ? "the connection ended" : describe(completion.status));
        return;
    }
    made_progress_ = true;
    if (is_receive) {
        // An RDMA WRITE with immediate data takes a receive, and leaves its buffer as it was.
        const bool has_message = completion.opcode == verbs::Opcode::receive;
        arrivals_.push_back(
            {static_cast<uint32_t>(completion.id), has_message ? completion.length : 0});
        return;
    }
    SendQueue& sends = queues_.sends();
    sends.on_completion(completion);
    while (!on_the_wire_.empty() && sends.has_completed(on_the_wire_.front().last_work)) {
        on_wire_done(take_front(on_the_wire_));
    }
    if (logout_ && sends.has_completed(*logout_)) {
        close("the target logged out");
    }
}

void Channel::run() {
    // Commands can overtake the message that establishes the connection.
    if (state_ == State::accepted && queues_.query().state == verbs::QpState::ready_to_send &&
        !arrivals_.empty()) {
        on_established({});
    }
    size_t taken = 0;
    while (state_ == State::established && taken < arrivals_.size() &&
           (!free_slots_.empty() || slots_.empty())) {
        take_arrival(arrivals_[taken++]);
    }
    arrivals_.erase(arrivals_.begin(), arrivals_.begin() + static_cast<ptrdiff_t>(taken));
    if (state_ == State::established || state_ == State::logging_out) {
        post_batch();
    }
}

void Channel::take_arrival(const Arrival& arrival) {
    const ConstBytes bytes = queues_.received(arrival.receive).first(arrival.length);
    const std::optional<srp::InitiatorIu> iu = srp::parse_initiator_iu(bytes, immediate_offset_);
    if (!iu) {
        close_for_protocol_error("it sent something that is no SRP message");
    } else if (const auto* command = std::get_if<srp::Command>(&*iu)) {
        if (Slot* slot = open_slot(command->tag, arrival.receive)) {
            start_command(*slot, *command);
        }
    } else if (const auto* malformed = std::get_if<srp::MalformedCommand>(&*iu)) {
        if (Slot* slot = open_slot(malformed->tag, arrival.receive)) {
            refuse_malformed(*slot);
        }
    } else if (const auto* management = std::get_if<srp::TaskManagement>(&*iu)) {
        if (Slot* slot = open_slot(management->tag, arrival.receive)) {
            start_management(*slot, *management);
        }
    } else if (const auto* credit = std::get_if<srp::CreditResponse>(&*iu)) {
        take_reply(credit->tag, arrival.receive);
    } else if (const auto* event = std::get_if<srp::AsyncEventResponse>(&*iu)) {
        take_reply(event->tag, arrival.receive);
    } else {
        close("the initiator logged out");
    }
}

void Channel::take_reply(srp::Tag tag, uint32_t receive) {
    if (own_request_ != tag) {
        close_for_protocol_error("it replied to a request that the target did not make");
        return;
    }
    own_request_.reset();
    repost_receive(receive);
}

void Channel::repost_receive(uint32_t receive) {
    // Only a queue pair that has failed refuses, and that closes the channel anyway.
    if (const Result<void> posted = queues_.post_receive(receive); !posted) {
        log::debug("cannot post a receive: {}", posted.error().message);
    }
}

// Packets of one size that follow each other share a system call, hence this order.
void Channel::post_batch() {
    SendQueue& sends = queues_.sends();
    if (state_ == State::established) {
        work_.cancel();
        post_transfers(to_send_, srp::DataDirection::from_target);
        settle_management();
        post_responses();
        post_own_request();
        post_transfers(to_fetch_, srp::DataDirection::to_target);
    } else if (!logout_ && sends.has_room()) {
        logout_ = send(srp::TargetLogout{}, static_cast<uint32_t>(slots_.size()) + kLogoutSpace);
    }
    sends.signal();
    if (sends.failure()) {
        close(sends.failure()->message);
    }
}

void Channel::post_own_request() {
    if (own_request_ || !queues_.sends().has_room()) {
        return;
    }
    const srp::Tag tag{own_requests_};
    const uint32_t space = static_cast<uint32_t>(slots_.size()) + kOwnRequestSpace;
    const auto news = may_have_news_ ? nexus_->take_announcement() : std::nullopt;
    may_have_news_ = news.has_value();
    // Credits can wait for a task management response that is on its way.
    const bool owes_credits = credits_owed_ > 0 && may_return_credits() &&
                              (services_.options.credits_only_by_request || managing_.empty());
    if (news) {
        const auto sense = scsi::encode({scsi::SenseKey::unit_attention, news->code});
        send(srp::AsyncEventRequest{tag, 0, srp::lun_from_number(news->lun), bytes_of(sense)},
             space);
    } else if (owes_credits) {
        send(srp::CreditRequest{tag, take_credits()}, space);
    } else {
        return;
    }
    own_request_ = tag;
    ++own_requests_;
}

bool Channel::may_return_credits() const {
    const FaultSet& faults = services_.server.faults();
    return faults.empty() || !faults.starves(login_.port->index());
}

int32_t Channel::take_credits() {
    credits_granted_ += credits_owed_;
    return static_cast<int32_t>(std::exchange(credits_owed_, 0));
}

void Channel::on_tick() {
    if (state_ == State::logging_out || login_.only_fences()) {
        close("the target logged out");
        return;
    }
    const TargetOptions& options = services_.options;
    quiet_ticks_ = std::exchange(made_progress_, false) ? 0 : quiet_ticks_ + 1;
    if (quiet_ticks_ > 1 && quiet_ticks_ * options.probe_interval >= options.dead_channel_timeout) {
        ++services_.counters.dead_channels;
        close("it stopped answering");
        return;
    }
    tick_.arm_after(options.probe_interval);
    // Work that is outstanding serves as well as a probe.
    if (quiet_ticks_ > 0 && state_ == State::established && queues_.sends().is_idle()) {
        queues_.sends().add(verbs::Opcode::rdma_write, {});
        post_batch();
    }
}

}  // namespace twinpath::target
