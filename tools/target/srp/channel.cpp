#include "tools/target/srp/channel.hpp"

#include <fmt/core.h>

#include <utility>

#include "tools/target/event_kinds.hpp"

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
      request_limit_(request_limit_for(login)),
      immediate_offset_(immediate_offset_for(login)),
      credits_(services, login_, request_limit_),
      own_requests_(queues_, slot_count_ + kOwnRequestSpace, credits_),
      tasks_({services, login_, queues_, credits_, work_, on_drained}, slot_count_,
             immediate_offset_),
      work_(services.scheduler, [this] { run(); }),
      tick_(services.scheduler, [this] { on_tick(); }) {
    arrivals_.reserve(request_limit_ + kSpareReceives);
}

Result<void> Channel::accept(verbs::ConnectRequest& request, srp::OtherChannels other_channels) {
    const TargetOptions& options = services_.options;
    const Port& port = *login_.port;
    const uint32_t max_iu = port.limits().max_initiator_iu;
    TWINPATH_TRY(queues_.open(port,
                              {.receives = request_limit_ + kSpareReceives,
                               .receive_size = login_.only_fences() ? kMinIuSize : max_iu,
                               .messages = slot_count_ + kSpareMessages},
                              [this] { poll_completions(); }));
    srp::LoginResponse response{.tag = login_.request.tag,
                                .request_limit = static_cast<int32_t>(request_limit_),
                                .max_initiator_iu = max_iu,
                                .max_target_iu = kMaxTargetIu,
                                .other_channels = other_channels,
                                .immediate_data = immediate_offset_.has_value()};
    if (options.fencing) {
        response.fencing =
            srp::FencingSupport{options.cache_incarnation, port.attributes().answers_in_turn,
                                port.attributes().anchors_connections};
    }
    if (options.fencing || options.imitation.keeps_connections_until_drained) {
        anchor_ = std::make_shared<const ChannelId>(login_.id);
    }
    TWINPATH_TRY(queues_.accept(request, srp::encode(response), anchor_, *this));

    if (login_.only_fences()) {
        tick_.arm_after(kFenceConnectionLifetime);
        return {};
    }
    // An initiator that uses epochs learns of a restart from the cache incarnation instead.
    nexus_ = &services_.server.open_nexus({login_.request.nexus.initiator, port.index()},
                                          /*report_power_on=*/!login_.epoch);
    nexus_->note_login(login_.visitor, login_.epoch.has_value());
    tasks_.set_nexus(*nexus_);
    tick_.arm_after(options.probe_interval);
    return {};
}

void Channel::on_established(ConstBytes) {
    if (state_ == State::accepted) {
        state_ = State::established;
    }
    tasks_.set_mtu(queues_.query().mtu);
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
    tasks_.close();
}

void Channel::close_for_protocol_error(std::string_view reason) {
    ++services_.counters.protocol_errors;
    close(reason);
}

void Channel::fence(std::string_view reason) {
    close(reason);
    tasks_.abort_executing();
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
    if (services_.options.announce_by_async_event && nexus_ != nullptr &&
        srp::epoch_of(login_.request.tag)) {
        own_requests_.announce_news_of(*nexus_);
    }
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
            .queue_depth = tasks_.slots().queue_depth(),
            .deepest_queue = tasks_.slots().deepest_queue(),
            .commands = tasks_.slots().requests_taken(),
            .io = tasks_.io()};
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
    tasks_.on_sends_completed();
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
           (tasks_.slots().has_free() || slot_count_ == 0)) {
        take_arrival(arrivals_[taken++]);
    }
    arrivals_.erase(arrivals_.begin(), arrivals_.begin() + static_cast<ptrdiff_t>(taken));
    if (state_ == State::established || state_ == State::logging_out) {
        post_batch();
    }
}

template <typename Request>
void Channel::take_request(const Request& request, uint32_t receive) {
    if (credits_.spend()) {
        tasks_.start(request, receive);
    } else {
        close_for_protocol_error("it sent a request without a credit");
    }
}

void Channel::take_arrival(const Arrival& arrival) {
    const ConstBytes bytes = queues_.received(arrival.receive).first(arrival.length);
    const std::optional<srp::InitiatorIu> iu = srp::parse_initiator_iu(bytes, immediate_offset_);
    if (!iu) {
        close_for_protocol_error("it sent something that is no SRP message");
    } else if (const auto* command = std::get_if<srp::Command>(&*iu)) {
        take_request(*command, arrival.receive);
    } else if (const auto* malformed = std::get_if<srp::MalformedCommand>(&*iu)) {
        take_request(*malformed, arrival.receive);
    } else if (const auto* management = std::get_if<srp::TaskManagement>(&*iu)) {
        take_request(*management, arrival.receive);
    } else if (const auto* credit = std::get_if<srp::CreditResponse>(&*iu)) {
        take_reply(credit->tag, arrival.receive);
    } else if (const auto* event = std::get_if<srp::AsyncEventResponse>(&*iu)) {
        take_reply(event->tag, arrival.receive);
    } else {
        close("the initiator logged out");
    }
}

void Channel::take_reply(srp::Tag tag, uint32_t receive) {
    if (!own_requests_.take_reply(tag)) {
        close_for_protocol_error("it replied to a request that the target did not make");
        return;
    }
    queues_.repost_receive(receive);
}

// Packets of one size that follow each other share a system call, hence this order.
void Channel::post_batch() {
    SendQueue& sends = queues_.sends();
    if (state_ == State::established) {
        work_.cancel();
        tasks_.post_data_and_responses();
        // Credits can wait for a task management response that is on its way.
        own_requests_.post_next(/*may_carry_credits=*/services_.options.credits_only_by_request ||
                                !tasks_.holds_management_answers());
        tasks_.post_fetches();
    } else if (!logout_ && sends.has_room()) {
        logout_ = queues_.send(srp::TargetLogout{}, slot_count_ + kLogoutSpace);
    }
    sends.signal();
    if (sends.failure()) {
        close(sends.failure()->message);
    }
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
