#include "tools/target/scsi/logical_unit.hpp"

#include <utility>

#include "tools/target/scsi/store_steps.hpp"
#include "transport/io/prefetch.hpp"

namespace twinpath::target {

LogicalUnit::LogicalUnit(Surroundings surroundings, uint32_t number,
                         std::shared_ptr<BackingStore> store, const LunOptions& options)
    : surroundings_(std::move(surroundings)),
      faults_(surroundings_.faults),
      number_(number),
      store_(std::move(store)),
      geometry_{options.block_size, store_->size() / options.block_size},
      read_only_(options.read_only || store_->is_read_only()),
      allowed_(options.allowed),
      port_groups_(surroundings_.scheduler, surroundings_.ports, surroundings_.on_access_change),
      reservations_(surroundings_.imitation.can_persist() ? store_->reservations()
                                                          : passing_reservations_) {
    if (surroundings_.imitation.reservations == Imitation::Reservations::persist_if_asked &&
        !reservations().was_asked_to_persist) {
        reservations_.save({}, [](bool) {});
    }
}

void LogicalUnit::abandon_requests() {
    store_->abandon_requests();
    reservations_.abandon_save();
}

LunStatus LogicalUnit::status() const {
    LunStatus status{.number = number_,
                     .store = store_->name(),
                     .wwid = store_->wwid().to_string(),
                     .size = geometry_.size(),
                     .block_size = geometry_.block_size,
                     .read_only = read_only_,
                     .allowed = allowed_.entries(),
                     .registrations = reservations().keys.size(),
                     .reservation = reservations().type,
                     .io = counters_,
                     .resets = resets_};
    for (uint32_t port = 0; port < surroundings_.ports.count(); ++port) {
        status.access_states.push_back(port_groups_.state(port));
    }
    return status;
}

bool LogicalUnit::update_capacity() {
    const uint64_t blocks = store_->size() / geometry_.block_size;
    return std::exchange(geometry_.blocks, blocks) != blocks;
}

void LogicalUnit::keep_region(uint32_t port, verbs::MemoryRegion region) {
    regions_[port] = std::move(region);
}

std::optional<verbs::LocalSegment> LogicalUnit::read_in_place(Task& task) {
    const verbs::MemoryRegion& region = regions_[task.request.nexus->id().port];
    const Plan& plan = task.plan;
    if (!region || !faults_.empty() || aborted_in_store_ > 0 ||
        !fits_within(plan.offset, plan.length, region.description().length) ||
        !store_->is_in_place({plan.offset, plan.offset + plan.length})) {
        return std::nullopt;
    }
    task.count_in(counters_);
    // The HCA copies at the end of this pass. Until then, the misses of a whole batch overlap.
    prefetch_page(store_->contents().data() + plan.offset);
    return region.local(plan.offset, task.transfer_length());
}

void LogicalUnit::join(Task& task) {
    task.unit_ = this;
    tasks_.push_back(task);
}

void LogicalUnit::leave(Task& task) {
    task.in_task_set_.unlink();
    if (when_idle_ != nullptr && is_idle()) {
        when_idle_->schedule();
    }
}

void LogicalUnit::execute(Task& task) {
    if (const Outcome outcome = prepare_steps(task, geometry_); !outcome.is_good()) {
        finish(task, outcome);
        return;
    }
    resume(task);
}

void LogicalUnit::resume(Task& task) {
    if (aborted_in_store_ > 0) [[unlikely]] {
        task.stage_ = Task::Stage::waiting;
        barred_.push_back(task);
    } else if (faults_.empty() || !take_detour(task)) {
        run_steps(task);
    }
}

bool LogicalUnit::take_detour(Task& task) {
    const Action action = task.plan.action;
    const auto is_next = [&](Task::Detour detour, Task::Detour following) {
        const bool is_due = task.next_detour_ == detour;
        task.next_detour_ = is_due ? following : task.next_detour_;
        return is_due;
    };
    task.stage_ = Task::Stage::waiting;
    if (is_next(Task::Detour::slow, Task::Detour::hold) && faults_.delay(task)) {
        return true;
    }
    if (is_next(Task::Detour::hold, Task::Detour::none) && modifies_medium(action) &&
        faults_.hold(task)) {
        return true;
    }
    if (action != Action::flush && faults_.affects(FaultKind::medium_error, task)) {
        const auto operation =
            action == Action::read ? StoreOperation::read : StoreOperation::write;
        finish(task, outcome_of_failure(operation, StoreResult::io_error));
        return true;
    }
    if (action == Action::write && task.plan.length > 0 &&
        faults_.affects(FaultKind::lose_write, task)) {
        read_before_overwriting(task);
        return true;
    }
    return false;
}

void LogicalUnit::read_before_overwriting(Task& task) {
    task.overwritten_.resize(task.plan.length);
    task.operation = StoreOperation::read;
    task.offset = task.plan.offset;
    task.length = task.plan.length;
    task.data = task.overwritten_;
    task.durable = false;
    task.stage_ = Task::Stage::in_store;
    store_->submit(task);
}

void LogicalUnit::decide_whether_to_lose(Task& task, StoreResult result) {
    const std::vector<std::byte> overwritten = std::exchange(task.overwritten_, {});
    const bool would_show = result == StoreResult::ok && !is_all_zeros(overwritten) &&
                            !std::ranges::equal(overwritten, task.buffer);
    if (would_show && faults_.lose(task)) {
        finish(task, kGood);
    } else {
        run_steps(task);
    }
}

// A loop, so that a store that completes inside submit() does not deepen the stack at each step.
void LogicalUnit::run_steps(Task& task) {
    while (load_step(task, task.steps_done_++, geometry_)) {
        task.stage_ = Task::Stage::in_store;
        const Task* outer = std::exchange(submitting_, &task);
        store_->submit(task);
        if (std::exchange(submitting_, outer) != nullptr) {
            return;
        }
        if (!task.outcome.is_good()) {
            break;
        }
    }
    finish(task, task.outcome);
}

void LogicalUnit::on_store_done(Task& task, StoreResult result) {
    if (task.aborted_) {
        task.overwritten_ = std::vector<std::byte>();
        end_aborted(task);
        return;
    }
    if (!task.overwritten_.empty()) {
        decide_whether_to_lose(task, result);
        return;
    }
    if (result != StoreResult::ok) {
        task.outcome = outcome_of_failure(task.operation, result);
    }
    if (submitting_ == &task) {
        submitting_ = nullptr;
    } else if (task.outcome.is_good()) {
        run_steps(task);
    } else {
        finish(task, task.outcome);
    }
}

void LogicalUnit::end_aborted(Task& task) {
    --aborted_in_store_;
    hand_back(task);
    while (aborted_in_store_ == 0 && !awaiting_drain_.empty()) {
        hand_back(take_front(awaiting_drain_));
    }
    while (aborted_in_store_ == 0 && !barred_.empty()) {
        resume(take_front(barred_));
    }
}

void LogicalUnit::change_reservations(Task& task) {
    task.stage_ = Task::Stage::waiting;
    awaiting_change_.push_back(task);
    start_reservation_changes();
}

void LogicalUnit::start_reservation_changes() {
    while (reserving_ == nullptr && !awaiting_change_.empty()) {
        Task& task = take_front(awaiting_change_);
        change_ =
            plan_change(reservations(), task.request.cdb, task.buffer,
                        task.request.nexus->registrant(), surroundings_.imitation.can_persist());
        task.outcome = change_.outcome;
        if (!task.outcome.is_good() || change_.state == reservations()) {
            hand_back(task);
            continue;
        }
        reserving_ = &task;
        task.stage_ = Task::Stage::in_store;
        reservations_.save(change_.state,
                           [this](bool is_saved) { on_reservations_saved(is_saved); });
    }
}

void LogicalUnit::on_reservations_saved(bool is_saved) {
    if (is_saved) {
        surroundings_.on_reserved(*this, *reserving_, change_);
    }
    Task& task = *std::exchange(reserving_, nullptr);
    if (task.aborted_) {
        end_aborted(task);
    } else if (!is_saved) {
        task.outcome = Outcome::check(scsi::SenseKey::hardware_error,
                                      scsi::SenseCode::internal_target_failure);
        hand_back(task);
    } else if (change_.to_abort.empty()) {
        hand_back(task);
    } else {
        finish_after_drain(task);
    }
    start_reservation_changes();
}

void LogicalUnit::finish(Task& task, const Outcome& outcome) {
    task.outcome = outcome;
    task.count_in(counters_);
    hand_back(task);
}

void LogicalUnit::hand_back(Task& task) {
    task.stage_ = Task::Stage::with_transport;
    task.on_executed();
}

size_t LogicalUnit::abort_tasks(const Task& requester,
                                const std::function<bool(const Task&)>& selects) {
    size_t count = 0;
    for (auto next = tasks_.begin(); next != tasks_.end();) {
        // An aborted task may leave the set at once.
        Task& task = *next++;
        if (!task.is_answered() && !task.aborted() && selects(task)) {
            const bool is_own = task.request.channel == requester.request.channel;
            task.abort(is_own ? Abort::silently : Abort::with_status);
            ++count;
        }
    }
    return count;
}

void LogicalUnit::finish_after_drain(Task& task) {
    if (aborted_in_store_ == 0) {
        hand_back(task);
        return;
    }
    task.stage_ = Task::Stage::waiting;
    awaiting_drain_.push_back(task);
}

}  // namespace twinpath::target
