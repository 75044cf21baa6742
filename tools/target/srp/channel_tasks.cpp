#include "tools/target/srp/channel_tasks.hpp"

#include "transport/scsi/sense.hpp"

namespace twinpath::target {

using srp::DataDirection;

ChannelTasks::ChannelTasks(const Parts& channel, uint32_t slot_count,
                           std::optional<uint16_t> immediate_offset)
    : services_(channel.services),
      login_(channel.login),
      queues_(channel.queues),
      credits_(channel.credits),
      work_(channel.work),
      on_drained_(channel.on_drained),
      immediate_offset_(immediate_offset),
      slots_(services_, login_.peer, slot_count, *this),
      manager_(services_, login_, slots_, std::bind_front(&ChannelTasks::respond, this)) {}

TaskRequest ChannelTasks::request_for(srp::Lun lun) const {
    return {.nexus = nexus_,
            .visitor = &login_.visitor,
            .channel = login_.id,
            .lun = lun,
            .max_transfer = login_.port->limits().max_transfer};
}

void ChannelTasks::start(const srp::Command& command, uint32_t receive) {
    Slot& slot = slots_.take(command.tag, receive);
    TaskRequest request = request_for(command.lun);
    request.cdb = command.cdb;
    request.attribute = command.attribute;
    request.direction = command.data.direction;
    request.buffer_length = command.data.length;
    slot.begin(request);
    slot.remote = command.data;
    if (!services_.server.admit(slot)) {
        respond(slot);
        return;
    }
    const uint32_t size = slot.buffer_size();
    if (size == 0) {
        execute(slot);
    } else if (command.data.format == srp::DataFormat::immediate &&
               size == slot.transfer_length()) {
        slot.buffer = queues_.received(slot.receive).subspan(*immediate_offset_, size);
        execute(slot);
    } else if (!send_in_place(slot)) {
        slot.phase = Slot::Phase::awaiting_buffer;
        if (slot.lease.acquire(size, slot.unit() != nullptr ? slot.unit()->number() : 0)) {
            on_buffer_granted(slot);
        }
    }
}

// Linux looks only at the status, so the response code alone would pass for success.
void ChannelTasks::start(const srp::MalformedCommand& command, uint32_t receive) {
    Slot& slot = slots_.take(command.tag, receive);
    slot.begin(request_for({}));
    slot.outcome = kInvalidIu;
    slot.response_code = srp::ResponseCode::invalid_fields;
    respond(slot);
}

void ChannelTasks::start(const srp::TaskManagement& request, uint32_t receive) {
    Slot& slot = slots_.take(request.tag, receive);
    slot.begin(request_for(request.lun));
    manager_.start(slot, request);
}

// A write may change the store between two packets of the read. That is as good as running them
// in some order for each block, but only if no block is split between packets.
bool ChannelTasks::send_in_place(Slot& slot) {
    if (slot.plan.action != Action::read || !sends_whole_pages_ ||
        slot.remote.format != srp::DataFormat::direct) {
        return false;
    }
    const std::optional<verbs::LocalSegment> data = slot.unit()->read_in_place(slot);
    if (data) {
        start_sending(slot, *data);
    }
    return data.has_value();
}

void ChannelTasks::on_buffer_granted(Slot& slot) {
    slot.buffer = services_.buffers.memory().subspan(slot.lease.offset(), slot.buffer_size());
    if (slot.plan.direction == DataDirection::from_target) {
        execute(slot);
    } else if (slot.remote.format == srp::DataFormat::immediate) {
        copy_bytes(slot.remote.immediate.first(slot.transfer_length()), slot.buffer);
        execute(slot);
    } else {
        slot.phase = Slot::Phase::fetching;
        slot.transfer.start(
            slot.remote, login_.port->buffers().local(slot.lease.offset(), slot.transfer_length()));
        to_fetch_.push_back(slot);
        work_.schedule();
    }
}

void ChannelTasks::execute(Slot& slot) {
    slot.phase = Slot::Phase::executing;
    services_.server.execute(slot);
}

void ChannelTasks::on_executed(Slot& slot) {
    if (is_closed_) {
        release(slot);
    } else if (slot.aborted()) {
        finish_abort(slot);
    } else if (slot.management) {
        manager_.hold_answer(slot);
        work_.schedule();
    } else if (slot.outcome.is_good() && slot.plan.direction == DataDirection::from_target &&
               slot.transfer_length() > 0) {
        start_sending(slot,
                      login_.port->buffers().local(slot.lease.offset(), slot.transfer_length()));
    } else {
        slot.lease.release();
        respond(slot);
    }
}

void ChannelTasks::start_sending(Slot& slot, const verbs::LocalSegment& data) {
    slot.phase = Slot::Phase::sending;
    slot.transfer.start(slot.remote, data);
    to_send_.push_back(slot);
    work_.schedule();
}

void ChannelTasks::post_data_and_responses() {
    post_transfers(to_send_, DataDirection::from_target);
    manager_.release_answers();
    post_responses();
}

void ChannelTasks::post_fetches() {
    post_transfers(to_fetch_, DataDirection::to_target);
}

void ChannelTasks::post_transfers(IntrusiveList<Slot>& queue, DataDirection direction) {
    SendQueue& sends = queues_.sends();
    while (!queue.empty()) {
        Slot& slot = queue.front();
        const WorkNumber before = sends.latest();
        const auto progress = slot.transfer.advance(sends, queues_.table_space(direction));
        if (sends.latest() != before) {
            slot.last_work = sends.latest();
        }
        if (progress == DataTransfer::Progress::waiting) {
            return;
        }
        queue.pop_front();
        if (progress == DataTransfer::Progress::bad_table) {
            slot.outcome = kInvalidIu;
            slot.response_code = srp::ResponseCode::invalid_fields;
            respond(slot);
            work_.schedule();
        } else if (direction == DataDirection::from_target) {
            // The response arrives after the data, so it need not wait for its completion.
            slot.phase = Slot::Phase::responding;
            slot.mark_answered();
            to_answer_.push_back(slot);
        } else {
            sends.signal();
            on_the_wire_.push_back(slot);
        }
    }
}

void ChannelTasks::respond(Slot& slot) {
    slot.phase = Slot::Phase::responding;
    slot.mark_answered();
    to_answer_.push_back(slot);
    work_.schedule();
}

void ChannelTasks::post_responses() {
    while (!to_answer_.empty() && queues_.sends().has_room()) {
        Slot& slot = take_front(to_answer_);
        end_request(slot);
        if (!slot.management) {
            slot.count_in(io_);
        }
        const bool has_credits = !services_.options.credits_only_by_request;
        srp::Response response{.tag = slot.tag,
                               .credits = has_credits ? credits_.grant() : 0,
                               .scsi_status = to_underlying(slot.outcome.status),
                               .residual = slot.residual(),
                               .code = slot.response_code};
        scsi::FixedSense sense{};
        if (slot.scripted && !slot.aborted()) {
            const ConstBytes raw = std::as_bytes(std::span(slot.scripted->sense));
            response.scsi_status = to_underlying(slot.scripted->status);
            response.sense = raw.first(std::min(raw.size(), ScriptedAnswer::kMaxSense));
        } else if (slot.outcome.status == scsi::Status::check_condition) {
            sense = scsi::encode(slot.outcome.sense);
            response.sense = bytes_of(sense);
        }
        slot.last_work = queues_.send(response, slot.index);
        slot.phase = Slot::Phase::finishing;
        on_the_wire_.push_back(slot);
    }
}

void ChannelTasks::on_sends_completed() {
    while (!on_the_wire_.empty() && queues_.sends().has_completed(on_the_wire_.front().last_work)) {
        on_wire_done(take_front(on_the_wire_));
    }
}

void ChannelTasks::on_wire_done(Slot& slot) {
    if (slot.phase == Slot::Phase::fetching) {
        execute(slot);
    } else if (slot.phase == Slot::Phase::aborting) {
        finish_abort(slot);
    } else {
        release(slot);
    }
}

void ChannelTasks::on_aborted(Slot& slot) {
    slot.unlink();
    if (queues_.sends().has_completed(slot.last_work)) {
        finish_abort(slot);
        return;
    }
    slot.phase = Slot::Phase::aborting;
    slot.last_work = queues_.sends().latest();
    on_the_wire_.push_back(slot);
    work_.schedule();
}

void ChannelTasks::finish_abort(Slot& slot) {
    if (slot.aborted() == Abort::with_status) {
        slot.lease.release();
        respond(slot);
    } else {
        release(slot);
        work_.schedule();
    }
}

// From here on the initiator may use the request's credit again.
void ChannelTasks::end_request(Slot& slot) {
    slots_.note_request_ended();
    if (!is_closed_) {
        queues_.repost_receive(slot.receive);
        credits_.note_request_ended();
    }
}

void ChannelTasks::release(Slot& slot) {
    if (slot.phase != Slot::Phase::finishing) {
        end_request(slot);
    }
    slots_.give_back(slot);
    if (is_closed_) {
        on_drained_.schedule();
    }
}

bool ChannelTasks::has_only_barring_tasks() const {
    return is_closed_ && std::ranges::all_of(slots_, [](const Slot& slot) {
               return slot.phase == Slot::Phase::free || slot.bars_its_unit();
           });
}

void ChannelTasks::close() {
    is_closed_ = true;
    for (Slot& slot : slots_) {
        const bool runs_on = slot.phase == Slot::Phase::executing && !slot.management;
        if (slot.phase != Slot::Phase::free && !runs_on) {
            release(slot);
        }
    }
    if (is_drained()) {
        on_drained_.schedule();
    }
}

void ChannelTasks::abort_executing() {
    for (Slot& slot : slots_) {
        if (slot.phase == Slot::Phase::executing && !slot.aborted()) {
            ++services_.counters.aborted_tasks;
            slot.abort(Abort::silently);
        }
    }
}

}  // namespace twinpath::target
