#include "tools/target/scsi/device_server.hpp"
#include "tools/target/scsi/reports.hpp"

// The commands of a device server.
namespace twinpath::target {
namespace {

using scsi::SenseCode;
using scsi::SenseKey;
using srp::DataDirection;

// These work on a LUN that does not exist, and in spite of a unit attention.
bool always_works(std::optional<Action> action) {
    return action == Action::inquiry || action == Action::report_luns ||
           action == Action::request_sense;
}

// All tasks run as they come, which ORDERED and ACA do not allow.
bool is_supported(srp::TaskAttribute attribute) {
    return attribute == srp::TaskAttribute::simple ||
           attribute == srp::TaskAttribute::head_of_queue;
}

// Data-in is cut to the buffer, with a residual. Data-out must be there in full.
bool suits_buffer(const Plan& plan, const TaskRequest& request) {
    if (plan.data_length == 0) {
        return true;
    }
    if (plan.direction == DataDirection::from_target) {
        return request.direction != DataDirection::to_target;
    }
    return request.direction == DataDirection::to_target &&
           request.buffer_length >= plan.data_length;
}

Outcome check_access(Action action, LogicalUnit& unit, const ItNexusId& nexus) {
    if (const Outcome outcome = unit.port_groups().check(action, nexus.port); !outcome.is_good()) {
        return outcome;
    }
    if (!unit.reservations().permits(action, nexus)) {
        return kConflict;
    }
    if (unit.is_read_only() && modifies_medium(action)) {
        return Outcome::check(SenseKey::data_protect, SenseCode::write_protected);
    }
    return kGood;
}

}  // namespace

bool DeviceServer::admit(Task& task) {
    LogicalUnit* unit = find_unit(srp::number_of(task.request.lun));
    task.outcome = check(task, unit);
    if (task.outcome.is_good() && unit != nullptr) {
        unit->join(task);
    }
    return task.outcome.is_good();
}

Outcome DeviceServer::check(Task& task, LogicalUnit* unit) const {
    const TaskRequest& request = task.request;
    const std::optional<Action> action = action_of(request.cdb);
    if (!faults_.empty() && faults_.affects(FaultKind::busy, task)) {
        return {.status = scsi::Status::busy};
    }
    if (!is_supported(request.attribute)) {
        return Outcome::illegal(SenseCode::invalid_message);
    }
    if (!always_works(action)) {
        if (unit == nullptr) {
            return kNoSuchLun;
        }
        if (const auto attention = request.nexus->take_attention(unit->number())) {
            return Outcome::check(SenseKey::unit_attention, *attention);
        }
        const Outcome access = action ? check_access(*action, *unit, request.nexus->id())
                                      : refusal_of_unsupported(request.cdb);
        if (!access.is_good()) {
            return access;
        }
    }
    task.plan.action = *action;
    const Geometry geometry = unit != nullptr ? unit->geometry() : Geometry{};
    const Outcome decoded = decode(request.cdb, geometry, request.max_transfer, task.plan);
    return decoded.is_good() && !suits_buffer(task.plan, request) ? kInvalidIu : decoded;
}

void DeviceServer::execute(Task& task) {
    assert(task.buffer.size() == task.buffer_size() && !task.aborted());
    if (uses_store(task.plan.action)) {
        task.unit()->execute(task);
        return;
    }
    if (task.plan.action == Action::reserve_out) {
        change_reservations(task);
        return;
    }
    Reply reply(task.buffer);
    task.outcome = answer(task, reply);
    if (task.plan.direction == DataDirection::from_target) {
        task.plan.data_length =
            std::min(task.plan.data_length, static_cast<uint32_t>(reply.size()));
    }
    task.on_executed();
}

Outcome DeviceServer::answer(Task& task, Reply& reply) {
    const srp::Cdb& cdb = task.request.cdb;
    switch (task.plan.action) {
        case Action::inquiry:
            return report_inquiry(task.request, task.unit(), reply);
        case Action::request_sense:
            return answer_request_sense(task, reply);
        case Action::report_luns:
            return answer_report_luns(task, reply);
        case Action::mode_sense:
            return report_mode_pages(cdb, *task.unit(), reply);
        case Action::read_capacity:
            return report_capacity(cdb, task.unit()->geometry(), reply);
        case Action::report_port_groups:
            return task.unit()->port_groups().report(cdb, port_count_, reply);
        case Action::set_port_groups:
            return task.unit()->port_groups().set_explicitly(task.buffer, port_count_,
                                                             *task.request.nexus);
        case Action::reserve_in:
            return task.unit()->reservations().report(cdb, reply);
        default:
            return kGood;  // the unit is ready, and has no motor to start
    }
}

Outcome DeviceServer::answer_request_sense(Task& task, Reply& reply) {
    ItNexus& nexus = *task.request.nexus;
    scsi::Sense sense = kNoSuchLun.sense;
    if (LogicalUnit* unit = task.unit()) {
        const auto attention = nexus.take_attention(unit->number());
        sense = attention ? scsi::Sense{SenseKey::unit_attention, *attention}
                          : unit->port_groups().check(Action::read, nexus.id().port).sense;
    }
    return report_sense(task.request.cdb, sense, reply);
}

Outcome DeviceServer::answer_report_luns(Task& task, Reply& reply) {
    std::vector<uint32_t> numbers;
    for (const LogicalUnit* unit : units()) {
        numbers.push_back(unit->number());
    }
    const Outcome outcome = report_luns(task.request.cdb, numbers, reply);
    if (outcome.is_good()) {
        task.request.nexus->set_luns_changed(false);
    }
    return outcome;
}

void DeviceServer::change_reservations(Task& task) {
    LogicalUnit& unit = *task.unit();
    Reservations::Effects effects;
    task.outcome = unit.reservations().change(task.request.cdb, task.buffer,
                                              task.request.nexus->id(), effects);
    for (const auto& [id, code] : effects.attentions) {
        if (const auto nexus = nexuses_.find(id); nexus != nexuses_.end()) {
            nexus->second.raise_attention(unit.number(), code);
        }
    }
    if (effects.to_abort.empty()) {
        task.on_executed();
        return;
    }
    aborted_tasks_ += unit.abort_tasks(task, [&](const Task& other) {
        return std::ranges::count(effects.to_abort, other.request.nexus->id()) > 0;
    });
    unit.finish_after_drain(task);
}

bool DeviceServer::manage_task_set(Task& task, srp::TaskFunction function) {
    LogicalUnit* unit = find_unit(srp::number_of(task.request.lun));
    if (unit == nullptr) {
        return false;
    }
    aborted_tasks_ += unit->abort_tasks(task, [&](const Task& other) {
        return function != srp::TaskFunction::abort_task_set ||
               other.request.nexus == task.request.nexus;
    });
    if (function == srp::TaskFunction::lun_reset) {
        unit->count_reset();
        raise_attention(unit->number(), SenseCode::lun_reset);
    }
    unit->finish_after_drain(task);
    return true;
}

}  // namespace twinpath::target
