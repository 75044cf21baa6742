#include "tools/target/srp/task_manager.hpp"

namespace twinpath::target {

void TaskManager::start(Slot& slot, const srp::TaskManagement& request) {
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
            slot.on_executed();
            return;
        case srp::TaskFunction::abort_task_set:
        case srp::TaskFunction::clear_task_set:
        case srp::TaskFunction::lun_reset:
            if (!services_.server.manage_task_set(slot, request.function)) {
                slot.response_code = srp::ResponseCode::failed;
                respond_(slot);
            }
            return;
        case srp::TaskFunction::clear_aca:
            break;
    }
    slot.response_code = srp::ResponseCode::unsupported;
    respond_(slot);
}

void TaskManager::hold_answer(Slot& slot) {
    slot.phase = Slot::Phase::managing;
    held_.push_back(slot);
}

// Only this channel's tasks are waited for. Those of others have left the store, and a dead
// channel must not hold up a reset with RDMA that never completes.
void TaskManager::release_answers() {
    for (auto next = held_.begin(); next != held_.end();) {
        Slot& slot = *next++;
        const srp::TaskManagement& request = *slot.management;
        const auto is_awaited = [&](const Slot& other) {
            if (!other.aborted() || other.is_answered()) {
                return false;
            }
            return request.function == srp::TaskFunction::abort_task
                       ? other.tag == request.managed_tag &&
                             !(login_.relies_on_barriers() && other.bars_its_unit())
                       : srp::number_of(other.request.lun) == srp::number_of(request.lun);
        };
        if (std::ranges::none_of(slots_, is_awaited)) {
            slot.unlink();
            respond_(slot);
        }
    }
}

}  // namespace twinpath::target
