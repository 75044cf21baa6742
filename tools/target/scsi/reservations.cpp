#include "tools/target/scsi/reservations.hpp"

#include "transport/scsi/reservations.hpp"

namespace twinpath::target {
namespace {

using scsi::ReportHeader;
using scsi::ReservationDescriptor;
using scsi::ReservationType;
using scsi::ReserveInAction;
using scsi::ReserveOutAction;
using scsi::SenseCode;

using Parameters = scsi::ReserveOutParameters;

constexpr uint16_t kSupportedTypes = 0xea01;

struct SrpTransportId {
    uint8_t protocol = 0x04;
    Reserved<7> reserved{};
    Be64 extension;
    Be64 guid;
};

struct FullStatusDescriptor {
    Be64 key;
    Reserved<4> reserved1{};
    bool is_holder = false;
    uint8_t type = 0;
    Reserved<4> reserved2{};
    Be16 port;
    Be32 transport_id_length = sizeof(SrpTransportId);
    SrpTransportId transport_id;
};

static_assert(sizeof(ReservationDescriptor) == 16 && sizeof(FullStatusDescriptor) == 48);

bool admits_registrants(ReservationType type) {
    return type == ReservationType::write_exclusive_registrants_only ||
           type == ReservationType::exclusive_access_registrants_only ||
           is_held_by_all_registrants(type);
}

bool lets_anyone_read(ReservationType type) {
    return type == ReservationType::write_exclusive ||
           type == ReservationType::write_exclusive_registrants_only ||
           type == ReservationType::write_exclusive_all_registrants;
}

ReportHeader header_for(uint32_t generation, size_t length) {
    return {generation, static_cast<uint32_t>(length)};
}

bool is_holder(const ReservationState& state, const Registrant& nexus) {
    return state.type && (is_held_by_all_registrants(*state.type) ? state.keys.contains(nexus)
                                                                  : nexus == state.holder);
}

// Carries out one service action on a copy of the state.
class Changer {
public:
    Changer(ReservationChange& change, const srp::Cdb& cdb, const Registrant& requester)
        : change_(change),
          state_(change.state),
          action_{service_action(cdb)},
          type_{cdb[2]},
          requester_(requester) {}

    Outcome run(ConstBytes parameters, bool can_persist);

private:
    void tell_other_registrants(SenseCode code);
    void end_reservation();

    Outcome register_key(const Parameters& fields);
    Outcome reserve();
    Outcome release();
    Outcome clear();
    Outcome preempt(uint64_t victim);

    ReservationChange& change_;
    ReservationState& state_;
    ReserveOutAction action_;
    ReservationType type_;
    const Registrant& requester_;
};

Outcome Changer::run(ConstBytes parameters, bool can_persist) {
    if (action_ > ReserveOutAction::register_and_ignore) {
        return kInvalidCdb;
    }
    const bool registers = action_ == ReserveOutAction::register_key ||
                           action_ == ReserveOutAction::register_and_ignore;
    const uint8_t refused_flags = Parameters::kOtherInitiators |
                                  (registers ? Parameters::kAllTargetPorts : 0) |
                                  (registers && !can_persist ? Parameters::kThroughPowerLoss : 0);
    const auto fields = load<Parameters>(parameters);
    if (fields && (fields->flags & refused_flags) != 0) {
        return kInvalidParameter;
    }
    if (parameters.size() != sizeof(Parameters)) {
        return kBadParameterLength;
    }

    const auto registration = state_.keys.find(requester_);
    const bool is_registered = registration != state_.keys.end();
    const bool knows_key = fields->key.get() == (is_registered ? registration->second : 0);
    if ((!is_registered && !registers) ||
        (!knows_key && action_ != ReserveOutAction::register_and_ignore)) {
        return kConflict;
    }
    switch (action_) {
        case ReserveOutAction::register_key:
        case ReserveOutAction::register_and_ignore:
            return register_key(*fields);
        case ReserveOutAction::reserve:
            return reserve();
        case ReserveOutAction::release:
            return release();
        case ReserveOutAction::clear:
            return clear();
        case ReserveOutAction::preempt:
        case ReserveOutAction::preempt_and_abort:
            return preempt(fields->action_key.get());
    }
    return kInvalidCdb;
}

void Changer::tell_other_registrants(SenseCode code) {
    for (const auto& [nexus, key] : state_.keys) {
        if (nexus != requester_) {
            change_.attentions.emplace_back(nexus, code);
        }
    }
}

void Changer::end_reservation() {
    if (admits_registrants(*state_.type)) {
        tell_other_registrants(SenseCode::reservations_released);
    }
    state_.type.reset();
}

Outcome Changer::register_key(const Parameters& fields) {
    if (fields.action_key.get() == 0) {
        const bool was_holder = is_holder(state_, requester_);
        state_.keys.erase(requester_);
        if (was_holder && (state_.keys.empty() || !is_held_by_all_registrants(*state_.type))) {
            end_reservation();
        }
    } else if (state_.keys.size() < kMaxRegistrations || state_.keys.contains(requester_)) {
        state_.keys[requester_] = fields.action_key.get();
    } else {
        return Outcome::illegal(SenseCode::insufficient_registration_resources);
    }
    state_.was_asked_to_persist = (fields.flags & Parameters::kThroughPowerLoss) != 0;
    ++state_.generation;
    return kGood;
}

Outcome Changer::reserve() {
    if (!is_valid(type_)) {
        return kInvalidCdb;
    }
    if (state_.type) {
        return is_holder(state_, requester_) && state_.type == type_ ? kGood : kConflict;
    }
    state_.type = type_;
    state_.holder = requester_;
    return kGood;
}

Outcome Changer::release() {
    if (!is_holder(state_, requester_)) {
        return kGood;
    }
    if (state_.type != type_) {
        return Outcome::illegal(SenseCode::invalid_release);
    }
    end_reservation();
    return kGood;
}

Outcome Changer::clear() {
    tell_other_registrants(SenseCode::reservations_preempted);
    state_.keys.clear();
    state_.type.reset();
    ++state_.generation;
    return kGood;
}

Outcome Changer::preempt(uint64_t victim) {
    const bool held_by_all = state_.type && is_held_by_all_registrants(*state_.type);
    const bool preempts_all = victim == 0;
    if (preempts_all && !held_by_all) {
        return kInvalidParameter;
    }
    const bool takes_reservation =
        held_by_all ? preempts_all : state_.type && state_.keys.at(state_.holder) == victim;
    if (takes_reservation && !is_valid(type_)) {
        return kInvalidCdb;
    }
    const auto is_named = [&](const auto& registration) {
        return preempts_all || registration.second == victim;
    };
    if (std::ranges::none_of(state_.keys, is_named)) {
        return kConflict;
    }

    std::erase_if(state_.keys, [&](const auto& registration) {
        const Registrant& nexus = registration.first;
        if (nexus == requester_ || !is_named(registration)) {
            return false;
        }
        change_.attentions.emplace_back(nexus, SenseCode::registrations_preempted);
        if (action_ == ReserveOutAction::preempt_and_abort) {
            change_.to_abort.push_back(nexus);
        }
        return true;
    });
    if (takes_reservation) {
        if (state_.type != type_) {
            tell_other_registrants(SenseCode::reservations_released);
        }
        state_.type = type_;
        state_.holder = requester_;
    }
    ++state_.generation;
    return kGood;
}

void report_keys(const ReservationState& state, Reply& reply) {
    reply.put(header_for(state.generation, state.keys.size() * sizeof(Be64)));
    for (const auto& [nexus, key] : state.keys) {
        reply.put(Be64(key));
    }
}

void report_holder(const ReservationState& state, Reply& reply) {
    reply.put(header_for(state.generation, state.type ? sizeof(ReservationDescriptor) : 0));
    if (state.type) {
        const uint64_t key =
            is_held_by_all_registrants(*state.type) ? 0 : state.keys.at(state.holder);
        reply.put(ReservationDescriptor{.key = key, .scope_and_type = to_underlying(*state.type)});
    }
}

void report_capabilities(const ReservationState& state, bool can_persist, Reply& reply) {
    using Capabilities = scsi::ReservationCapabilities;
    const uint8_t persists = state.was_asked_to_persist ? Capabilities::kPersists : 0;
    reply.put(Capabilities{.features = can_persist ? Capabilities::kCanPersist : uint8_t{0},
                           .flags = static_cast<uint8_t>(Capabilities::kTypeMaskValid | persists),
                           .type_mask = kSupportedTypes});
}

// A registration through an address on which the target no longer listens shows port 0.
void report_full_status(const ReservationState& state, const PortTable& ports, Reply& reply) {
    reply.put(header_for(state.generation, state.keys.size() * sizeof(FullStatusDescriptor)));
    for (const auto& [nexus, key] : state.keys) {
        const bool holds = is_holder(state, nexus);
        const std::optional<uint32_t> port = ports.port_at(nexus.target);
        reply.put(
            FullStatusDescriptor{.key = key,
                                 .is_holder = holds,
                                 .type = holds ? to_underlying(*state.type) : uint8_t{0},
                                 .port = port ? ports.relative_port(*port) : uint16_t{0},
                                 .transport_id = {.extension = nexus.initiator.extension,
                                                  .guid = to_underlying(nexus.initiator.guid)}});
    }
}

}  // namespace

bool is_held_by_all_registrants(ReservationType type) {
    return type == ReservationType::write_exclusive_all_registrants ||
           type == ReservationType::exclusive_access_all_registrants;
}

// Any scope but the logical unit's, in the high half of the byte, makes it invalid too.
bool is_valid(ReservationType type) {
    return type == ReservationType::write_exclusive || type == ReservationType::exclusive_access ||
           admits_registrants(type);
}

bool permits(const ReservationState& state, Action action, const Registrant& nexus) {
    if (!state.type ||
        (admits_registrants(*state.type) ? state.keys.contains(nexus) : nexus == state.holder)) {
        return true;
    }
    if (action == Action::read || action == Action::mode_sense) {
        return lets_anyone_read(*state.type);
    }
    return !uses_store(action) && action != Action::set_port_groups;
}

Outcome report_reservations(const ReservationState& state, const srp::Cdb& cdb,
                            const PortTable& ports, bool can_persist, Reply& reply) {
    switch (ReserveInAction{service_action(cdb)}) {
        case ReserveInAction::read_keys:
            report_keys(state, reply);
            return kGood;
        case ReserveInAction::read_reservation:
            report_holder(state, reply);
            return kGood;
        case ReserveInAction::report_capabilities:
            report_capabilities(state, can_persist, reply);
            return kGood;
        case ReserveInAction::read_full_status:
            report_full_status(state, ports, reply);
            return kGood;
    }
    return kInvalidCdb;
}

ReservationChange plan_change(const ReservationState& state, const srp::Cdb& cdb,
                              ConstBytes parameters, const Registrant& requester,
                              bool can_persist) {
    ReservationChange change{.state = state};
    change.outcome = Changer(change, cdb, requester).run(parameters, can_persist);
    if (!change.state.type || is_held_by_all_registrants(*change.state.type)) {
        change.state.holder = {};
    }
    return change;
}

}  // namespace twinpath::target
