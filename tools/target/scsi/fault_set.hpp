#pragma once

#include <list>

#include "tools/target/fault.hpp"
#include "tools/target/scsi/task.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::target {

// The faults in force, and the tasks that they hold up.
class FaultSet : Pinned {
public:
    FaultSet(Scheduler& scheduler, std::function<void(const TargetFault&)> on_end)
        : scheduler_(scheduler), on_end_(std::move(on_end)) {}

    // A lasting fault replaces one of the same kind, LUN and port. Those that strike once add up.
    Result<void> add(const TargetFault& fault);
    // Ends the hold-write faults within the LUN and port of `release`.
    void release(const TargetFault& release);
    void clear();

    bool empty() const { return active_.empty(); }
    bool affects(FaultKind kind, const Task& task) const;
    bool starves(uint32_t port) const;

    // Both return whether they took the task. It goes back to its unit later.
    bool delay(Task& task);
    bool hold(Task& task);
    // Uses up a lose-write fault, if there is one for the task.
    bool lose(const Task& task);

    size_t held_writes() const;
    uint64_t lost_writes() const { return lost_writes_; }
    std::vector<std::string> descriptions() const;

private:
    struct Active {
        Active(FaultSet& owner, const TargetFault& injected);

        bool applies_to(FaultKind kind, const Task& task) const;

        TargetFault fault;
        bool has_struck = false;
        IntrusiveList<Task> tasks;
        Timer expiry;
        Timer next_resumption;
    };

    Active* find(FaultKind kind, const Task& task);
    void resume_due_tasks(Active& active);
    void end_if(const std::function<bool(const Active&)>& should_end);

    Scheduler& scheduler_;
    std::function<void(const TargetFault&)> on_end_;
    std::list<Active> active_;
    uint64_t lost_writes_ = 0;
};

}  // namespace twinpath::target
