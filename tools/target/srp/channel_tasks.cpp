#include "tools/target/srp/channel.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::target {

using srp::DataDirection;

Channel::Slot::Slot(Channel& owner, uint32_t position)
    : channel(owner),
      index(position),
      lease(owner.account_, [this] { channel.on_buffer_granted(*this); }) {}

Channel::Slot* Channel::open_slot(srp::Tag tag, uint32_t receive) {
    if (credits_granted_ == 0) {
        close_for_protocol_error("it sent a request without a credit");
        return nullptr;
    }
    --credits_granted_;
    ++commands_;
    ++slots_in_use_;
    deepest_queue_ = std::max(deepest_queue_, ++queue_depth_);
    services_.deepest_queue = std::max(services_.deepest_queue, ++services_.queue_depth);

    Slot& slot = take_front(free_slots_);
    slot.tag = tag;
    slot.receive = receive;
    slot.management.reset();
    slot.response_code.reset();
    slot.last_work = {};
    return &slot;
}

TaskRequest Channel::request_for(srp::Lun lun) const {
    return {.nexus = nexus_,
            .visitor = &login_.visitor,
            .channel = login_.id,
            .lun = lun,
            .max_transfer = login_.port->limits().max_transfer};
}

void Channel::start_command(Slot& slot, const srp::Command& command) {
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
        if (slot.lease.acquire(size)) {
            on_buffer_granted(slot);
        }
    }
}

// Linux looks only at the status, so the response code alone would pass for success.
void Channel::refuse_malformed(Slot& slot) {
    slot.begin(request_for({}));
    slot.outcome = kInvalidIu;
    slot.response_code = srp::ResponseCode::invalid_fields;
    respond(slot);
}

// A write may change the store between two packets of the read. That is as good as running them
// in some order for each block, but only if no block is split between packets.
bool Channel::send_in_place(Slot& slot) {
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

void Channel::on_buffer_granted(Slot& slot) {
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

void Channel::execute(Slot& slot) {
    slot.phase = Slot::Phase::executing;
    services_.server.execute(slot);
}

void Channel::on_executed(Slot& slot) {
    if (!is_open()) {
        release(slot);
    } else if (slot.aborted()) {
        finish_abort(slot);
    } else if (slot.management) {
        slot.phase = Slot::Phase::managing;
        managing_.push_back(slot);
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

void Channel::start_sending(Slot& slot, const verbs::LocalSegment& data) {
    slot.phase = Slot::Phase::sending;
    slot.transfer.start(slot.remote, data);
    to_send_.push_back(slot);
    work_.schedule();
}

void Channel::post_transfers(IntrusiveList<Slot>& queue, DataDirection direction) {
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

void Channel::respond(Slot& slot) {
    slot.phase = Slot::Phase::responding;
    slot.mark_answered();
    to_answer_.push_back(slot);
    work_.schedule();
}

void Channel::post_responses() {
    while (!to_answer_.empty() && queues_.sends().has_room()) {
        Slot& slot = take_front(to_answer_);
        end_request(slot);
        if (!slot.management) {
            slot.count_in(io_);
        }
        const bool has_credits = !services_.options.credits_only_by_request && may_return_credits();
        srp::Response response{.tag = slot.tag,
                               .credits = has_credits ? take_credits() : 0,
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
        slot.last_work = send(response, slot.index);
        slot.phase = Slot::Phase::finishing;
        on_the_wire_.push_back(slot);
    }
}

void Channel::on_wire_done(Slot& slot) {
    if (slot.phase == Slot::Phase::fetching) {
        execute(slot);
    } else if (slot.phase == Slot::Phase::aborting) {
        finish_abort(slot);
    } else {
        release(slot);
    }
}

// From here on the initiator may use the request's credit again.
void Channel::end_request(Slot& slot) {
    --queue_depth_;
    --services_.queue_depth;
    if (is_open()) {
        repost_receive(slot.receive);
        ++credits_owed_;
    }
}

void Channel::release(Slot& slot) {
    if (slot.phase != Slot::Phase::finishing) {
        end_request(slot);
    }
    slot.end();
    slot.lease.release();
    slot.phase = Slot::Phase::free;
    free_slots_.push_front(slot);
    --slots_in_use_;
    if (is_drained()) {
        on_drained_.schedule();
    }
}

void Channel::drop_unless_executing(Slot& slot) {
    const bool runs_on = slot.phase == Slot::Phase::executing && !slot.management;
    if (slot.phase != Slot::Phase::free && !runs_on) {
        release(slot);
    }
}

void Channel::start_management(Slot& slot, const srp::TaskManagement& request) {
    slot.begin(request_for(request.lun));
    slot.management = request;
    slot.response_code = srp::ResponseCode::done;
    slot.phase = Slot::Phase::executing;
    switch (request.function) {
        case srp::TaskFunction::abort_task:
            // A tag names a task only on its own channel.
            for (Slot& other : slots_) {
                if (other.tag == request.managed_tag && !other.management && !other.is_answered() &&
                    !other.aborted()) {
                    ++services_.counters.aborted_tasks;
                    other.abort(Abort::silently);
                }
            }
            on_executed(slot);
            return;
        case srp::TaskFunction::abort_task_set:
        case srp::TaskFunction::clear_task_set:
        case srp::TaskFunction::lun_reset:
            if (!services_.server.manage_task_set(slot, request.function)) {
                slot.response_code = srp::ResponseCode::failed;
                respond(slot);
            }
            return;
        case srp::TaskFunction::clear_aca:
            break;
    }
    slot.response_code = srp::ResponseCode::unsupported;
    respond(slot);
}

void Channel::on_aborted(Slot& slot) {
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

void Channel::finish_abort(Slot& slot) {
    if (slot.aborted() == Abort::with_status) {
        slot.lease.release();
        respond(slot);
    } else {
        release(slot);
        work_.schedule();
    }
}

// Only this channel's tasks are waited for. Those of others have left the store, and a dead
// channel must not hold up a reset with RDMA that never completes.
void Channel::settle_management() {
    for (auto next = managing_.begin(); next != managing_.end();) {
        Slot& slot = *next++;
        const srp::TaskManagement& request = *slot.management;
        const auto is_awaited = [&](const Slot& other) {
            if (!other.aborted() || other.is_answered()) {
                return false;
            }
            return request.function == srp::TaskFunction::abort_task
                       ? other.tag == request.managed_tag
                       : srp::number_of(other.request.lun) == srp::number_of(request.lun);
        };
        if (std::ranges::none_of(slots_, is_awaited)) {
            slot.unlink();
            respond(slot);
        }
    }
}

}  // namespace twinpath::target
