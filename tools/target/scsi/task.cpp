#include "tools/target/scsi/task.hpp"

#include <utility>

#include "tools/target/scsi/logical_unit.hpp"

namespace twinpath::target {

void Task::begin(const TaskRequest& new_request) {
    assert(unit_ == nullptr);
    request = new_request;
    plan = {};
    buffer = {};
    outcome = kGood;
    scripted.reset();
    stage_ = Stage::with_transport;
    aborted_.reset();
    next_detour_ = Detour::slow;
    steps_done_ = 0;
}

void Task::end() {
    assert(stage_ != Stage::in_store);
    stage_ = Stage::answered;
    unlink();
    if (LogicalUnit* unit = std::exchange(unit_, nullptr)) {
        unit->leave(*this);
    }
}

void Task::abort(Abort how) {
    if (aborted_ || is_answered()) {
        return;
    }
    aborted_ = how;
    outcome = {.status = scsi::Status::task_aborted};
    switch (stage_) {
        case Stage::with_transport:
            on_aborted();
            break;
        case Stage::waiting:
            unlink();
            stage_ = Stage::with_transport;
            on_executed();
            break;
        case Stage::in_store:
            unit_->note_abort_in_store();
            break;
        case Stage::answered:
            break;
    }
}

void Task::on_store_done(StoreResult result) {
    unit_->on_store_done(*this, result);
}

uint32_t Task::buffer_size() const {
    // A pattern is repeated in the buffer, so that it takes fewer writes.
    if (plan.action == Action::write_same && plan.data_length > 0) {
        return static_cast<uint32_t>(std::min<uint64_t>(plan.length, kMaxParameterData));
    }
    return transfer_length();
}

srp::Residual Task::residual() const {
    using Kind = srp::Residual::Kind;
    // A command that failed counts as having moved nothing.
    const uint32_t needed = outcome.is_good() ? plan.data_length : 0;
    if (needed > request.buffer_length) {
        return {Kind::overflow, plan.direction, needed - request.buffer_length};
    }
    if (needed < request.buffer_length) {
        return {Kind::underflow, request.direction, request.buffer_length - needed};
    }
    return {};
}

void Task::count_in(IoCounters& counters) const {
    if (!outcome.is_good()) {
        ++counters.errors;
    } else if (plan.action == Action::read) {
        ++counters.reads;
        counters.read_bytes += transfer_length();
    } else if (modifies_medium(plan.action)) {
        ++counters.writes;
        counters.written_bytes += plan.action == Action::write ? plan.length : 0;
    } else if (plan.action == Action::flush) {
        ++counters.flushes;
    }
}

}  // namespace twinpath::target
