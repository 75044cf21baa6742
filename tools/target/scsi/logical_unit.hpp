#pragma once

#include "tools/target/scsi/fault_set.hpp"
#include "tools/target/scsi/port_groups.hpp"
#include "tools/target/scsi/reservations.hpp"
#include "tools/target/scsi/task.hpp"

namespace twinpath::target {

// One disk: its state, its set of tasks, and their way through the store.
class LogicalUnit : Pinned {
public:
    struct Surroundings {
        Scheduler& scheduler;
        FaultSet& faults;
        const Imitation& imitation;
        const PortTable& ports;
        PortGroups::ChangeHandler on_access_change;
        // Gives a change of reservations its effect on other nexuses.
        std::function<void(LogicalUnit&, const Task&, const ReservationChange&)> on_reserved;
    };

    LogicalUnit(Surroundings surroundings, uint32_t number, std::shared_ptr<BackingStore> store,
                const LunOptions& options);

    uint32_t number() const { return number_; }
    BackingStore& store() const { return *store_; }
    const Geometry& geometry() const { return geometry_; }
    bool is_read_only() const { return read_only_; }
    bool is_visible_to(const Visitor& visitor) const { return allowed_.admits(visitor); }
    PortGroups& port_groups() { return port_groups_; }
    const ReservationState& reservations() const { return reservations_.state(); }
    LunStatus status() const;
    // Forgets what is inside the store, as in BackingStore::abandon_requests().
    void abandon_requests();

    // Takes up the store's size, and returns whether the capacity has changed.
    bool update_capacity();
    void count_reset() { ++resets_; }

    // The store's contents as each port's HCA knows them, for reads that need no buffer. The unit
    // keeps the regions because they must last as long as any of its tasks.
    void keep_region(uint32_t port, verbs::MemoryRegion region);
    // Completes a read without executing it, if its data can be sent from where it lies.
    std::optional<verbs::LocalSegment> read_in_place(Task& task);

    void join(Task& task);
    void leave(Task& task);
    bool is_idle() const { return tasks_.empty(); }
    // `when_idle` is scheduled when the last task has left.
    void retire(Deferred& when_idle) { when_idle_ = &when_idle; }

    // Runs a command that uses the store.
    void execute(Task& task);
    // Runs a PERSISTENT RESERVE OUT, after those that came before it.
    void change_reservations(Task& task);
    // For a task that a fault has held up.
    void resume(Task& task);

    // Returns how many it aborted. Those on the requester's channel end silently.
    size_t abort_tasks(const Task& requester, const std::function<bool(const Task&)>& selects);
    // Calls the task's on_executed() once no aborted task is inside the store.
    void finish_after_drain(Task& task);

private:
    friend class Task;

    using TaskSet = boost::intrusive::list<
        Task,
        boost::intrusive::member_hook<Task, decltype(Task::in_task_set_), &Task::in_task_set_>,
        boost::intrusive::constant_time_size<false>>;

    bool take_detour(Task& task);
    void read_before_overwriting(Task& task);
    void decide_whether_to_lose(Task& task, StoreResult result);
    void run_steps(Task& task);
    void on_store_done(Task& task, StoreResult result);
    void start_reservation_changes();
    void on_reservations_saved(bool is_saved);
    void end_aborted(Task& task);
    void note_abort_in_store() { ++aborted_in_store_; }
    void finish(Task& task, const Outcome& outcome);
    static void hand_back(Task& task);

    Surroundings surroundings_;
    FaultSet& faults_;
    uint32_t number_;
    std::shared_ptr<BackingStore> store_;
    Geometry geometry_;
    bool read_only_;
    HostList allowed_;
    PortGroups port_groups_;
    ReservationStore passing_reservations_;  // for Imitation::Reservations::never_persist
    ReservationStore& reservations_;
    // The task whose change is being saved. It counts as inside the store.
    Task* reserving_ = nullptr;
    ReservationChange change_;
    IntrusiveList<Task> awaiting_change_;
    std::array<verbs::MemoryRegion, kMaxPorts> regions_;

    TaskSet tasks_;
    size_t aborted_in_store_ = 0;
    IntrusiveList<Task> awaiting_drain_;
    IntrusiveList<Task> barred_;  // from the store, by those
    // The task whose store request is being submitted, until that completes.
    const Task* submitting_ = nullptr;
    Deferred* when_idle_ = nullptr;

    IoCounters counters_;
    uint64_t resets_ = 0;
};

}  // namespace twinpath::target
