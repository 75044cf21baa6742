#pragma once

#include <map>

#include "tools/target/scsi/logical_unit.hpp"

namespace twinpath::target {

// The SCSI side of the target: its logical units and I_T nexuses, and the commands between them.
// It knows nothing of channels or HCAs; Task says how a transport drives it.
class DeviceServer : Pinned {
public:
    // `on_fault_end` is called whenever a fault has ended.
    DeviceServer(Scheduler& scheduler, const TargetOptions& options,
                 std::function<void()> on_fault_end);

    // Call before destroying tasks that may be inside a store.
    void abandon_store_requests();

    void add_port(const Endpoint& endpoint) { ports_.add(endpoint); }
    uint32_t port_count() const { return ports_.count(); }

    Result<LogicalUnit*> add_unit(uint32_t number, std::shared_ptr<BackingStore> store,
                                  const LunOptions& options);
    Result<void> remove_unit(uint32_t number);
    Result<void> resize_unit(uint32_t number, uint64_t size);
    Result<void> rescan();
    std::vector<LogicalUnit*> units() const;
    const LogicalUnit* first_unit_from(uint32_t number) const;
    std::vector<uint32_t> units_visible_to(const Visitor& visitor) const;

    Result<void> set_access_state(std::optional<uint32_t> lun, uint32_t port,
                                  scsi::AccessState state, Duration transition);
    // A logout is only checked here. It is the transport's to carry out.
    Result<void> inject_fault(const TargetFault& fault);
    FaultSet& faults() { return faults_; }
    const FaultSet& faults() const { return faults_; }

    // A nexus that is new may be told of a power-on, by every unit.
    ItNexus& open_nexus(const ItNexusId& id, bool report_power_on);
    // No task may be left that came from this initiator port.
    void forget_initiator(const srp::PortId& initiator);

    // False if the command is refused, and the task has its outcome already.
    bool admit(Task& task);
    void execute(Task& task);

    // ABORT TASK SET, CLEAR TASK SET or LOGICAL UNIT RESET. Calls the task's on_executed() when the
    // aborted tasks have left the store, unless it returns false because there is no such LUN.
    bool manage_task_set(Task& task, srp::TaskFunction function);
    uint64_t aborted_tasks() const { return aborted_tasks_; }

private:
    LogicalUnit* find_unit(std::optional<uint32_t> number) const;
    // The only way from a task to a unit. One that its sender may not use does not exist.
    LogicalUnit* addressed_unit(const Task& task) const;
    void announce_arrival_or_removal(const LogicalUnit& unit);
    Result<void> check_scope(std::optional<uint32_t> lun, std::optional<uint32_t> port) const;
    void for_each_group(std::optional<uint32_t> lun, std::optional<uint32_t> port,
                        const std::function<void(PortGroups&, uint32_t)>& visit);
    void raise_attention(uint32_t lun, scsi::SenseCode code, const ItNexus* except = nullptr);
    void update_capacity(LogicalUnit& unit);

    Outcome check(Task& task, LogicalUnit* unit) const;
    std::optional<Outcome> follow_script(Task& task) const;
    Outcome answer(Task& task, Reply& reply);
    Outcome answer_request_sense(Task& task, Reply& reply);
    Outcome answer_report_luns(Task& task, Reply& reply);
    void on_reserved(LogicalUnit& unit, const Task& task, const ReservationChange& change);

    Scheduler& scheduler_;
    const TargetOptions& options_;
    FaultSet faults_;
    PortTable ports_{options_.imitation};
    std::map<ItNexusId, ItNexus> nexuses_;
    std::vector<std::unique_ptr<LogicalUnit>> units_;  // by number, with gaps
    std::vector<std::unique_ptr<LogicalUnit>> removed_units_;
    Deferred free_removed_units_;
    uint64_t aborted_tasks_ = 0;
};

}  // namespace twinpath::target
