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

Outcome check_access(Action action, LogicalUnit& unit, const ItNexus& nexus) {
    if (const Outcome outcome = unit.port_groups().check(action, nexus.id().port);
        !outcome.is_good()) {
        return outcome;
    }
    // Whoever may read the blocks may know which are holes.
    const Action judged_as = action == Action::lba_status ? Action::read : action;
    if (!permits(unit.reservations(), judged_as, nexus.registrant()) ||
        (modifies_medium(action) && nexus.is_barred_from_writing(unit.number()))) {
        return kConflict;
    }
    if (unit.is_read_only() && modifies_medium(action)) {
        return Outcome::check(SenseKey::data_protect, SenseCode::write_protected);
    }
    return kGood;
}

std::optional<Action> supported_action(const srp::Cdb& cdb, const Imitation& imitation) {
    const std::optional<Action> action = action_of(cdb);
    const bool is_left_out = imitation.reservations == Imitation::Reservations::unsupported &&
                             (action == Action::reserve_in || action == Action::reserve_out);
    return is_left_out ? std::nullopt : action;
}

Outcome apply_write_cache(Imitation::WriteCache cache, Plan& plan) {
    if (cache == Imitation::WriteCache::with_fua) {
        return kGood;
    }
    if (plan.force_unit_access) {
        return kInvalidCdb;
    }
    plan.force_unit_access = cache == Imitation::WriteCache::off && modifies_medium(plan.action);
    return kGood;
}

}  // namespace

bool DeviceServer::admit(Task& task) {
    LogicalUnit* unit = addressed_unit(task);
    task.outcome = check(task, unit);
    if (task.outcome.is_good() && unit != nullptr) {
        unit->join(task);
    }
    return task.outcome.is_good();
}

Outcome DeviceServer::check(Task& task, LogicalUnit* unit) const {
    const TaskRequest& request = task.request;
    if (const std::optional<Outcome> scripted = follow_script(task)) {
        return *scripted;
    }
    const std::optional<Action> action = supported_action(request.cdb, options_.imitation);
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
        const Outcome access = action ? check_access(*action, *unit, *request.nexus)
                                      : refusal_of_unsupported(request.cdb);
        if (!access.is_good()) {
            return access;
        }
    }
    task.plan.action = *action;
    const Geometry geometry = unit != nullptr ? unit->geometry() : Geometry{};
    const Outcome decoded = decode(request.cdb, geometry, request.max_transfer, task.plan);
    if (!decoded.is_good()) {
        return decoded;
    }
    // It would have to write the zeros, and so take space where it was asked to give some back.
    if (task.plan.may_unmap && unit != nullptr &&
        unit->store().unmapping() != Unmapping::leaves_zeros) {
        return kInvalidCdb;
    }
    return suits_buffer(task.plan, request)
               ? apply_write_cache(options_.imitation.write_cache, task.plan)
               : kInvalidIu;
}

// Empty if the command is to be carried out.
std::optional<Outcome> DeviceServer::follow_script(Task& task) const {
    const TaskRequest& request = task.request;
    const Imitation::Script& script = options_.imitation.script;
    if (!script) {
        return std::nullopt;
    }
    task.scripted = script(srp::number_of(request.lun).value_or(kMaxLunNumber + 1),
                           request.nexus->id().port, request.cdb);
    if (!task.scripted || task.scripted->executes) {
        return std::nullopt;
    }
    const size_t length = request.direction == DataDirection::to_target
                              ? std::min(request.buffer_length, request.max_transfer)
                              : std::min<size_t>(task.scripted->data.size(), kMaxParameterData);
    task.plan = {.action = Action::test_unit_ready,
                 .direction = request.direction,
                 .data_length = static_cast<uint32_t>(length)};
    return Outcome{.status = task.scripted->status};
}

void DeviceServer::execute(Task& task) {
    assert(task.buffer.size() == task.buffer_size() && !task.aborted());
    if (uses_store(task.plan.action)) {
        task.unit()->execute(task);
        return;
    }
    if (task.plan.action == Action::reserve_out) {
        task.unit()->change_reservations(task);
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
            return report_inquiry(task.request, task.unit(), options_, ports_, reply);
        case Action::request_sense:
            return answer_request_sense(task, reply);
        case Action::report_luns:
            return answer_report_luns(task, reply);
        case Action::mode_sense:
            return report_mode_pages(cdb, *task.unit(), options_.imitation.write_cache, reply);
        case Action::read_capacity:
            return report_capacity(cdb, *task.unit(), reply);
        case Action::report_port_groups:
            return task.unit()->port_groups().report(cdb, reply);
        case Action::set_port_groups:
            return task.unit()->port_groups().set_explicitly(task.buffer, *task.request.nexus);
        case Action::reserve_in:
            return report_reservations(task.unit()->reservations(), cdb, ports_,
                                       options_.imitation.can_persist(), reply);
        default:
            if (task.scripted) {
                reply.append(std::as_bytes(std::span(task.scripted->data)));
            }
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
    const std::vector<uint32_t> numbers = units_visible_to(*task.request.visitor);
    const Outcome outcome = report_luns(task.request.cdb, numbers, reply);
    if (outcome.is_good()) {
        task.request.nexus->set_luns_changed(false);
    }
    return outcome;
}

void DeviceServer::on_reserved(LogicalUnit& unit, const Task& task,
                               const ReservationChange& change) {
    for (const auto& [registrant, code] : change.attentions) {
        const std::optional<uint32_t> port = ports_.port_at(registrant.target);
        const auto nexus = port ? nexuses_.find({registrant.initiator, *port}) : nexuses_.end();
        if (nexus != nexuses_.end()) {
            nexus->second.raise_attention(unit.number(), code);
            if (std::ranges::count(change.to_abort, registrant) > 0) {
                nexus->second.note_preemption(unit.number());
            }
        }
    }
    task.request.nexus->note_own_change(unit.number());
    aborted_tasks_ += unit.abort_tasks(task, [&](const Task& other) {
        return std::ranges::count(change.to_abort, other.request.nexus->registrant()) > 0;
    });
}

bool DeviceServer::manage_task_set(Task& task, srp::TaskFunction function) {
    LogicalUnit* unit = addressed_unit(task);
    if (unit == nullptr) {
        return false;
    }
    aborted_tasks_ += unit->abort_tasks(task, [&](const Task& other) {
        return function != srp::TaskFunction::abort_task_set ||
               other.request.nexus == task.request.nexus;
    });
    if (function == srp::TaskFunction::lun_reset) {
        unit->count_reset();
        const bool is_like_power_on =
            options_.imitation.power_on_attention == Imitation::PowerOnAttention::each_session;
        raise_attention(unit->number(),
                        is_like_power_on ? SenseCode::power_on_or_reset : SenseCode::lun_reset);
    }
    unit->finish_after_drain(task);
    return true;
}

}  // namespace twinpath::target
