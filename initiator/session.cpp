#include "initiator/session.hpp"

#include <fmt/core.h>

#include "initiator/event_kinds.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::initiator {
namespace {

// Timeouts are counted in ticks, so time in which this process was stalled counts as one.
constexpr Duration kTick = 500ms;
constexpr Duration kManagementTimeout = 10s;

constexpr uint32_t kManagementSlot = UINT32_MAX;
constexpr size_t kMaxDescriptors = 255;

Outcome outcome_of(const srp::Response& response, size_t buffer_size) {
    Outcome outcome{.status = scsi::Status{response.scsi_status},
                    .sense = scsi::parse_sense(response.sense).value_or(scsi::Sense{}),
                    .transferred = static_cast<uint32_t>(buffer_size)};
    if (response.residual.kind == srp::Residual::Kind::underflow) {
        outcome.transferred -= std::min(outcome.transferred, response.residual.bytes);
    }
    if (response.code.value_or(srp::ResponseCode::done) != srp::ResponseCode::done) {
        outcome.status = scsi::Status::check_condition;
        outcome.sense = {scsi::SenseKey::illegal_request, scsi::SenseCode::invalid_field_in_iu};
    }
    return outcome;
}

}  // namespace

Result<std::unique_ptr<Session>> Session::open(Scheduler& scheduler, events::Sink& events,
                                               verbs::Context& context,
                                               const SessionOptions& options,
                                               SessionObserver& observer) {
    const Result<verbs::DmaAdapter*> dma = context.dma_adapter();
    TWINPATH_TRY(dma);
    std::unique_ptr<Session> session(new Session(scheduler, events, **dma, options, observer));
    srp::ChannelOptions channel = options.channel;
    channel.carries_data = true;
    TWINPATH_ASSIGN(session->channel_,
                    srp::InitiatorChannel::open(scheduler, context, channel, *session));
    session->staging_ = session->channel_->staging();
    return session;
}

Session::Session(Scheduler& scheduler, events::Sink& events, verbs::DmaAdapter& dma,
                 const SessionOptions& options, SessionObserver& observer)
    : events_(events),
      dma_(dma),
      options_(options),
      observer_(observer),
      slots_(options.channel.queue_depth),
      watchdog_(scheduler, [this] { watch(); }) {
    for (uint32_t index = options.channel.queue_depth; index > 0; --index) {
        free_slots_.push_back(index - 1);
    }
    descriptors_.reserve(kMaxDescriptors);
}

size_t Session::max_descriptors() const {
    const size_t iu_size = channel_->login().max_initiator_iu;
    const size_t room = iu_size - std::min(iu_size, srp::kIndirectListOffset);
    return std::clamp<size_t>(room / sizeof(srp::Descriptor), 1, kMaxDescriptors);
}

size_t Session::max_transfer() const {
    const size_t described =
        options_.max_segment == 0 ? UINT32_MAX : max_descriptors() * options_.max_segment;
    return staging_ != nullptr ? std::min(described, staging_->largest_loan()) : described;
}

size_t Session::max_read() const {
    const std::optional<size_t> limit = channel_->max_invited_bytes();
    return std::min(max_transfer(), limit ? ReadAllowance::largest_read(*limit) : SIZE_MAX);
}

size_t Session::room_for(srp::Lun lun) const {
    const bool is_held = holds_data_back_ && std::ranges::count(waiting_, lun, &Command::lun) > 0;
    return is_held ? 0 : tags_for(lun);
}

size_t Session::tags_for(srp::Lun lun) const {
    // A target may silently drop a command that races with a reset of its LUN.
    const auto resets_it = [lun](const ManagementRequest& request) {
        return request.message.function == srp::TaskFunction::lun_reset &&
               request.message.lun == lun;
    };
    if (!management_.empty() && std::ranges::any_of(management_, resets_it)) {
        return 0;
    }
    return std::min(free_slots_.size(), channel_->room_for_commands());
}

void Session::submit(Command& command) {
    waiting_.push_back(command);
    send_waiting();
}

bool Session::needs_room(const Command& command) const {
    return !command.data.empty() &&
           (staging_ != nullptr || command.direction == srp::DataDirection::from_target);
}

// If it is to be sent, any data that has to be staged is in the next free slot.
Result<Admission> Session::admit(const Command& command) {
    if (staging_ != nullptr && !travels_as_immediate_data(command)) {
        StagedData& staged = slots_[free_slots_.back()].staged;
        TWINPATH_TRY(staged.stage(*staging_, command));
        return staged ? Admission::send : Admission::wait_in_line;
    }
    const std::optional<size_t> limit = channel_->max_invited_bytes();
    if (!limit) {
        return Admission::send;
    }
    ReadAllowance allowance(*limit, command.lun);
    for (const Slot& slot : slots_) {
        if (slot.command != nullptr && slot.command->direction == command.direction) {
            allowance.count(slot.command->lun, slot.command->data.size(), slot.age_in_ticks > 1);
        }
    }
    return allowance.judge(command.data.size());
}

void Session::send_waiting() {
    if (!management_.empty() && !management_.front().sent && channel_->can_send_task_management()) {
        management_.front().sent = true;
        channel_->send(management_.front().message);
    }
    holds_data_back_ = false;
    // Or else small commands could keep a large one waiting for ever.
    bool is_one_in_line = false;
    for (auto next = waiting_.begin(); next != waiting_.end();) {
        Command& command = *next++;
        if (tags_for(command.lun) == 0) {
            continue;
        }
        if (needs_room(command)) {
            const Result<Admission> admission =
                is_one_in_line ? Admission::wait_in_line : admit(command);
            if (!admission) {
                return channel_->close(admission.error());
            }
            if (*admission != Admission::send) {
                is_one_in_line = *admission == Admission::wait_in_line;
                holds_data_back_ = true;
                continue;
            }
        }
        if (const Result<void> sent = send(command); !sent) {
            return channel_->close(sent.error());
        }
        command.unlink();
    }
    if (!watchdog_.armed()) {
        watchdog_.arm_after(kTick);
    }
}

// The LUN may now be another disk, or another host's.
void Session::hand_back_held_commands() {
    IntrusiveList<Command> held;
    for (auto next = waiting_.begin(); holds_data_back_ && next != waiting_.end();) {
        if (Command& command = *next++; command.may_be_handed_back) {
            command.unlink();
            held.push_back(command);
        }
    }
    while (!held.empty()) {
        take_front(held).on_finished({.kind = Outcome::Kind::not_sent});
    }
}

Result<void> Session::send(Command& command) {
    Slot& slot = slots_[free_slots_.back()];
    srp::Command message{
        .tag = new_tag(free_slots_.back()), .lun = command.lun, .cdb = command.cdb};
    if (!command.data.empty()) {
        TWINPATH_TRY(describe_data(command, slot, message.data));
    }
    free_slots_.pop_back();
    starved_ticks_ = 0;
    polls_outstanding_ += command.is_polling ? 1 : 0;
    slot.command = &command;
    slot.tag = message.tag;
    slot.age_in_ticks = 0;
    slot.timed_out = false;
    channel_->send(message, command.pad_message_to);
    return {};
}

Result<void> Session::describe_data(const Command& command, Slot& slot, srp::DataBuffer& data) {
    const size_t length = command.data.size();
    data.direction = command.direction;
    data.length = static_cast<uint32_t>(length);

    if (travels_as_immediate_data(command)) {
        data.format = srp::DataFormat::immediate;
        data.immediate = command.data;
        return {};
    }

    if (!slot.staged) {
        TWINPATH_TRY(register_data(command, slot));
    }
    const verbs::RemoteAddress start = slot.staged ? slot.staged.remote() : slot.region.remote();
    const bool splits = options_.max_segment != 0 && length <= max_transfer();
    const size_t segment = splits ? options_.max_segment : length;
    descriptors_.clear();
    for (size_t offset = 0; offset < length; offset += segment) {
        descriptors_.push_back(srp::Descriptor::of({start.address + offset, start.key},
                                                   std::min(segment, length - offset)));
    }
    data.descriptors = descriptors_;
    data.format = descriptors_.size() == 1 ? srp::DataFormat::direct : srp::DataFormat::indirect;
    return {};
}

Result<void> Session::register_data(const Command& command, Slot& slot) {
    const bool is_out = command.direction == srp::DataDirection::to_target;
    const Flags<verbs::Access> access =
        is_out ? verbs::Access::remote_read
               : Flags{verbs::Access::local_write, verbs::Access::remote_write};
    verbs::ProtectionDomain& domain = channel_->protection_domain();
    if (command.is_polling) [[unlikely]] {
        TWINPATH_ASSIGN(slot.region, domain.register_memory(command.data, access));
    } else {
        Result<verbs::DmaMapping> mapping =
            dma_.map(command.data,
                     is_out ? verbs::DmaDirection::to_device : verbs::DmaDirection::from_device);
        TWINPATH_TRY(mapping);
        TWINPATH_ASSIGN(slot.region, domain.fast_register(*mapping, access));
        slot.mapping = *std::move(mapping);
    }
    return {};
}

// Immediate data saves a round trip. But without bundles, a command that spills into a short second
// packet cannot share a system call with the next, which under load costs more.
bool Session::travels_as_immediate_data(const Command& command) const {
    if (command.direction != srp::DataDirection::to_target || !command.allow_immediate_data) {
        return false;
    }
    const srp::LoginResponse& login = channel_->login();
    const size_t size = srp::kImmediateOffset + command.data.size();
    if (!login.immediate_data || size > login.max_initiator_iu) {
        return false;
    }
    return size <= largest_command_under_load_ || outstanding() == 0;
}

// The count in the high half exposes a late response to a slot that has been reused.
srp::Tag Session::new_tag(uint32_t slot_index) {
    return srp::Tag{uint64_t{++tags_issued_} << 32 | slot_index};
}

Session::Slot* Session::find(srp::Tag tag) {
    const auto index = static_cast<uint32_t>(to_underlying(tag));
    if (index >= slots_.size() || slots_[index].command == nullptr || slots_[index].tag != tag) {
        return nullptr;
    }
    return &slots_[index];
}

void Session::finish(Slot& slot, Outcome outcome) {
    outcome.timed_out = slot.timed_out;
    polls_outstanding_ -= slot.command->is_polling ? 1 : 0;
    slot.region.reset();
    slot.mapping.reset();
    slot.staged.finish(*slot.command, outcome);
    free_slots_.push_back(static_cast<uint32_t>(&slot - slots_.data()));
    std::exchange(slot.command, nullptr)->on_finished(outcome);
}

void Session::on_logged_in() {
    const verbs::QueuePairStatus status = channel_->queue_pair_status();
    if (options_.batches_equal_packets && !status.bundles_packets) {
        largest_command_under_load_ = to_underlying(status.mtu);
    }
    observer_.on_logged_in();
}

void Session::on_response(const srp::Response& response) {
    if (Slot* slot = find(response.tag)) {
        const Outcome outcome = outcome_of(response, slot->command->data.size());
        if (outcome.sense.is_deferred) {
            observer_.on_deferred_error(slot->command->lun);
        } else if (outcome.sense.key == scsi::SenseKey::unit_attention) {
            observer_.on_unit_attention(slot->command->lun, outcome.sense.code);
        }
        if (outcome.sense.key == scsi::SenseKey::unit_attention ||
            outcome.status == scsi::Status::reservation_conflict) {
            hand_back_held_commands();
        }
        note_work_done(*slot->command);
        finish(*slot, outcome);
    } else if (!management_.empty() && management_.front().message.tag == response.tag) {
        finish_management(response.code == srp::ResponseCode::done);
        recover_next();
    }
}

void Session::on_async_event(srp::Lun lun, ConstBytes sense) {
    if (const std::optional<scsi::Sense> parsed = scsi::parse_sense(sense)) {
        observer_.on_unit_attention(lun, parsed->code);
        hand_back_held_commands();
    }
}

void Session::on_progress() {
    send_waiting();
    observer_.on_room();
}

void Session::on_closed(const srp::ChannelFailure& failure) {
    observer_.on_session_closed(failure);
}

void Session::abandon() {
    channel_->close({Errc::unreachable, "abandoned"});
    for (Slot& slot : slots_) {
        if (slot.command != nullptr) {
            const bool is_out = slot.command->direction == srp::DataDirection::to_target;
            finish(slot, {.kind = Outcome::Kind::lost,
                          .lacks_its_data = is_out && slot.region.is_untouched()});
        }
    }
    while (!management_.empty()) {
        finish_management(false);
    }
    while (!waiting_.empty()) {
        take_front(waiting_).on_finished({.kind = Outcome::Kind::not_sent});
    }
}

// One LUN that hangs is no reason to take the connection from others that are using it.
void Session::note_work_done(const Command& command) {
    if (!management_.empty() && management_.front().sent && !command.is_polling &&
        management_.front().message.lun != command.lun) {
        management_.front().age_in_ticks = 0;
    }
}

void Session::watch() {
    const auto has_timed_out = [](unsigned& ticks, Duration timeout) {
        return ticks++ * kTick >= timeout;
    };
    if (!management_.empty() &&
        has_timed_out(management_.front().age_in_ticks, kManagementTimeout)) {
        return channel_->close({Errc::timed_out, "the target does not answer an abort or a reset"});
    }
    const bool is_starved =
        outstanding() == 0 && (!channel_->can_send_command() || holds_data_back_);
    if (!is_starved) {
        starved_ticks_ = 0;
    } else if (has_timed_out(starved_ticks_, options_.command_timeout)) {
        return channel_->close(
            {Errc::timed_out,
             channel_->can_send_command()
                 ? "no memory can be registered; raise the limit on locked memory (ulimit -l)"
                 : "the target returns no credits"});
    }
    for (Slot& slot : slots_) {
        slot.timed_out =
            slot.command != nullptr && has_timed_out(slot.age_in_ticks, options_.command_timeout);
    }
    lun_told_of_.reset();
    recover_next();
    if (holds_data_back_) {
        on_progress();
    }
    if (outstanding() > 0 || is_starved || !management_.empty()) {
        watchdog_.arm_after(kTick);
    }
}

void Session::recover_next() {
    const auto stuck = std::ranges::find_if(
        slots_, [](const Slot& slot) { return slot.command != nullptr && slot.timed_out; });
    if (stuck != slots_.end() && management_.empty()) {
        recover(*stuck);
    }
}

// Abort, then reset, then reconnect.
void Session::recover(const Slot& slot) {
    const srp::Lun lun = slot.command->lun;
    const srp::Tag tag = slot.tag;
    if (std::exchange(lun_told_of_, lun) != lun) {
        events_.record(
            kCommandTimeoutEvent, {},
            fmt::format("a command for LUN {} at {} timed out; aborting it",
                        srp::number_of(lun).value_or(0), options_.channel.portal.to_string()));
    }
    manage(srp::TaskFunction::abort_task, lun, tag, [this, lun, tag](bool aborted) {
        Slot* stuck = find(tag);
        if (stuck == nullptr) {
            return;
        }
        if (aborted) {
            return finish(*stuck, {.kind = Outcome::Kind::aborted});
        }
        reset_lun(lun, [this](bool was_reset) {
            if (!was_reset) {
                channel_->close({Errc::timed_out, "a command timed out, and a reset failed"});
            }
        });
    });
}

void Session::reset_lun(srp::Lun lun, std::function<void(bool done)> on_result) {
    manage(srp::TaskFunction::lun_reset, lun, srp::Tag{}, std::move(on_result));
}

void Session::manage(srp::TaskFunction function, srp::Lun lun, srp::Tag managed_tag,
                     std::function<void(bool done)> on_result) {
    management_.push_back(
        {{new_tag(kManagementSlot), lun, function, managed_tag}, std::move(on_result)});
    send_waiting();
}

void Session::finish_management(bool done) {
    const srp::TaskManagement message = management_.front().message;
    if (done && message.function == srp::TaskFunction::lun_reset) {
        for (Slot& slot : slots_) {
            if (slot.command != nullptr && slot.command->lun == message.lun) {
                finish(slot, {.kind = Outcome::Kind::aborted});
            }
        }
    }
    const auto on_result = std::move(management_.front().on_result);
    management_.pop_front();
    on_result(done);
}

}  // namespace twinpath::initiator
