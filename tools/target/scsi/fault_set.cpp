#include "tools/target/scsi/fault_set.hpp"

#include <fmt/core.h>

#include "tools/target/scsi/logical_unit.hpp"

namespace twinpath::target {
namespace {

constexpr size_t kMaxFaults = 256;

bool covers(std::optional<uint32_t> scope, std::optional<uint32_t> value) {
    return !scope || scope == value;
}

void resume(Task& task) {
    task.unit()->resume(task);
}

}  // namespace

FaultSet::Active::Active(FaultSet& owner, const TargetFault& injected)
    : fault(injected),
      expiry(owner.scheduler_,
             [this, &owner] {
                 owner.end_if([ended = this](const Active& other) { return &other == ended; });
             }),
      next_resumption(owner.scheduler_, [this, &owner] { owner.resume_due_tasks(*this); }) {
    if (fault.duration) {
        expiry.arm_after(*fault.duration);
    }
}

bool FaultSet::Active::applies_to(FaultKind kind, const Task& task) const {
    return fault.kind == kind && !has_struck &&
           covers(fault.lun, srp::number_of(task.request.lun)) &&
           covers(fault.port, task.request.nexus->id().port);
}

Result<void> FaultSet::add(const TargetFault& fault) {
    end_if([&](const Active& other) {
        const bool is_spent = other.has_struck && other.tasks.empty();
        const bool is_same = other.fault.kind == fault.kind && other.fault.lun == fault.lun &&
                             other.fault.port == fault.port;
        return is_spent || (is_same && !strikes_once(fault.kind));
    });
    if (active_.size() + fault.count > kMaxFaults) {
        return Error{Errc::exhausted,
                     fmt::format("the target takes at most {} faults; clear some", kMaxFaults)};
    }
    TargetFault single = fault;
    single.count = 1;
    for (uint32_t added = 0; added < fault.count; ++added) {
        active_.emplace_back(*this, single);
    }
    return {};
}

void FaultSet::release(const TargetFault& release) {
    end_if([&](const Active& active) {
        if (active.fault.kind != FaultKind::hold_write) {
            return false;
        }
        if (active.tasks.empty()) {
            return covers(release.lun, active.fault.lun) && covers(release.port, active.fault.port);
        }
        const TaskRequest& held = active.tasks.front().request;
        return covers(release.lun, srp::number_of(held.lun)) &&
               covers(release.port, held.nexus->id().port);
    });
}

void FaultSet::clear() {
    end_if([](const Active&) { return true; });
}

void FaultSet::end_if(const std::function<bool(const Active&)>& should_end) {
    // They all leave first, so that none of them catches a task that another lets go.
    std::list<Active> ended;
    for (auto next = active_.begin(); next != active_.end();) {
        const auto active = next++;
        if (should_end(*active)) {
            ended.splice(ended.end(), active_, active);
        }
    }
    for (Active& active : ended) {
        while (!active.tasks.empty()) {
            resume(take_front(active.tasks));
        }
        on_end_(active.fault);
    }
}

FaultSet::Active* FaultSet::find(FaultKind kind, const Task& task) {
    const auto found = std::ranges::find_if(
        active_, [&](const Active& active) { return active.applies_to(kind, task); });
    return found == active_.end() ? nullptr : &*found;
}

bool FaultSet::affects(FaultKind kind, const Task& task) const {
    return std::ranges::any_of(active_,
                               [&](const Active& active) { return active.applies_to(kind, task); });
}

bool FaultSet::starves(uint32_t port) const {
    return std::ranges::any_of(active_, [&](const Active& active) {
        return active.fault.kind == FaultKind::credit_starvation && covers(active.fault.port, port);
    });
}

bool FaultSet::delay(Task& task) {
    Active* slow = find(FaultKind::slow, task);
    if (slow == nullptr) {
        return false;
    }
    task.resume_at = scheduler_.now() + slow->fault.delay;
    slow->tasks.push_back(task);
    slow->next_resumption.arm_at(slow->tasks.front().resume_at);
    return true;
}

void FaultSet::resume_due_tasks(Active& active) {
    while (!active.tasks.empty() && active.tasks.front().resume_at <= scheduler_.now()) {
        resume(take_front(active.tasks));
    }
    if (!active.tasks.empty()) {
        active.next_resumption.arm_at(active.tasks.front().resume_at);
    }
}

bool FaultSet::hold(Task& task) {
    Active* hold = find(FaultKind::hold_write, task);
    if (hold == nullptr) {
        return false;
    }
    hold->has_struck = true;
    hold->tasks.push_back(task);
    return true;
}

bool FaultSet::lose(const Task& task) {
    Active* lose = find(FaultKind::lose_write, task);
    if (lose == nullptr) {
        return false;
    }
    lose->has_struck = true;
    ++lost_writes_;
    return true;
}

size_t FaultSet::held_writes() const {
    return std::ranges::count_if(active_, [](const Active& active) {
        return active.fault.kind == FaultKind::hold_write && !active.tasks.empty();
    });
}

std::vector<std::string> FaultSet::descriptions() const {
    std::vector<std::string> descriptions;
    for (const Active& active : active_) {
        if (!active.has_struck || !active.tasks.empty()) {
            descriptions.push_back(describe(active.fault));
        }
    }
    return descriptions;
}

}  // namespace twinpath::target
