#include "tools/target/scsi/reservations.hpp"

#include "initiator/scsi/reservations.hpp"

namespace twinpath::target {
namespace {

using scsi::ReportHeader;
using scsi::ReservationDescriptor;
using scsi::ReservationType;
using scsi::ReserveInAction;
using scsi::ReserveOutAction;
using scsi::SenseCode;

constexpr size_t kMaxRegistrations = 256;

struct OutParameters {
    static constexpr uint8_t kOtherInitiators = 0x08;  // SPEC_I_PT
    static constexpr uint8_t kAllTargetPorts = 0x04;
    static constexpr uint8_t kThroughPowerLoss = 0x01;

    Be64 key;
    Be64 action_key;
    Reserved<4> obsolete1{};
    uint8_t flags = 0;
    Reserved<3> obsolete2{};
};

struct Capabilities {
    Be16 length = 8;
    uint8_t features = 0;
    uint8_t flags = 0x80;  // the type mask is valid
    Be16 type_mask = 0xea01;
    Reserved<2> reserved{};
};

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

static_assert(sizeof(OutParameters) == 24 && sizeof(ReservationDescriptor) == 16);
static_assert(sizeof(Capabilities) == 8 && sizeof(FullStatusDescriptor) == 48);

bool is_held_by_all_registrants(ReservationType type) {
    return type == ReservationType::write_exclusive_all_registrants ||
           type == ReservationType::exclusive_access_all_registrants;
}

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

// Any scope but the logical unit's, in the high half of the byte, makes it invalid too.
bool is_valid(ReservationType type) {
    return type == ReservationType::write_exclusive || type == ReservationType::exclusive_access ||
           admits_registrants(type);
}

ReportHeader header_for(uint32_t generation, size_t length) {
    return {generation, static_cast<uint32_t>(length)};
}

}  // namespace

struct Reservations::Change {
    ReserveOutAction action;
    ReservationType type;
    uint64_t action_key;
    const ItNexusId& requester;
    Effects& effects;
};

bool Reservations::is_holder(const ItNexusId& nexus) const {
    return type_ && (is_held_by_all_registrants(*type_) ? keys_.contains(nexus) : nexus == holder_);
}

bool Reservations::permits(Action action, const ItNexusId& nexus) const {
    if (!type_ || is_holder(nexus) || (admits_registrants(*type_) && keys_.contains(nexus))) {
        return true;
    }
    if (action == Action::read || action == Action::mode_sense) {
        return lets_anyone_read(*type_);
    }
    return !uses_store(action) && action != Action::set_port_groups;
}

Outcome Reservations::change(const srp::Cdb& cdb, ConstBytes parameters, const ItNexusId& requester,
                             Effects& effects) {
    const ReserveOutAction action{service_action(cdb)};
    if (action > ReserveOutAction::register_and_ignore) {
        return kInvalidCdb;
    }
    const bool registers =
        action == ReserveOutAction::register_key || action == ReserveOutAction::register_and_ignore;
    const uint8_t refused_flags =
        OutParameters::kOtherInitiators |
        (registers ? OutParameters::kAllTargetPorts | OutParameters::kThroughPowerLoss : 0);
    const auto fields = load<OutParameters>(parameters);
    if (fields && (fields->flags & refused_flags) != 0) {
        return kInvalidParameter;
    }
    if (parameters.size() != sizeof(OutParameters)) {
        return kBadParameterLength;
    }

    const auto registration = keys_.find(requester);
    const bool is_registered = registration != keys_.end();
    const bool knows_key = fields->key.get() == (is_registered ? registration->second : 0);
    if ((!is_registered && !registers) ||
        (!knows_key && action != ReserveOutAction::register_and_ignore)) {
        return kConflict;
    }
    const Change change{action, ReservationType{cdb[2]}, fields->action_key.get(), requester,
                        effects};
    switch (action) {
        case ReserveOutAction::register_key:
        case ReserveOutAction::register_and_ignore:
            return register_key(change);
        case ReserveOutAction::reserve:
            return reserve(change);
        case ReserveOutAction::release:
            return release(change);
        case ReserveOutAction::clear:
            return clear(change);
        case ReserveOutAction::preempt:
        case ReserveOutAction::preempt_and_abort:
            return preempt(change);
    }
    return kInvalidCdb;
}

void Reservations::tell_other_registrants(const Change& change, SenseCode code) const {
    for (const auto& [nexus, key] : keys_) {
        if (nexus != change.requester) {
            change.effects.attentions.emplace_back(nexus, code);
        }
    }
}

void Reservations::end_reservation(const Change& change) {
    if (admits_registrants(*type_)) {
        tell_other_registrants(change, SenseCode::reservations_released);
    }
    type_.reset();
}

Outcome Reservations::register_key(const Change& change) {
    if (change.action_key == 0) {
        const bool was_holder = is_holder(change.requester);
        keys_.erase(change.requester);
        if (was_holder && (keys_.empty() || !is_held_by_all_registrants(*type_))) {
            end_reservation(change);
        }
    } else if (keys_.size() < kMaxRegistrations || keys_.contains(change.requester)) {
        keys_[change.requester] = change.action_key;
    } else {
        return Outcome::illegal(SenseCode::insufficient_registration_resources);
    }
    ++generation_;
    return kGood;
}

Outcome Reservations::reserve(const Change& change) {
    if (!is_valid(change.type)) {
        return kInvalidCdb;
    }
    if (type_) {
        return is_holder(change.requester) && type_ == change.type ? kGood : kConflict;
    }
    type_ = change.type;
    holder_ = change.requester;
    return kGood;
}

Outcome Reservations::release(const Change& change) {
    if (!is_holder(change.requester)) {
        return kGood;
    }
    if (type_ != change.type) {
        return Outcome::illegal(SenseCode::invalid_release);
    }
    end_reservation(change);
    return kGood;
}

Outcome Reservations::clear(const Change& change) {
    tell_other_registrants(change, SenseCode::reservations_preempted);
    keys_.clear();
    type_.reset();
    ++generation_;
    return kGood;
}

Outcome Reservations::preempt(const Change& change) {
    const bool held_by_all = type_ && is_held_by_all_registrants(*type_);
    const bool preempts_all = change.action_key == 0;
    if (preempts_all && !held_by_all) {
        return kInvalidParameter;
    }
    const bool takes_reservation =
        held_by_all ? preempts_all : type_ && keys_.at(holder_) == change.action_key;
    if (takes_reservation && !is_valid(change.type)) {
        return kInvalidCdb;
    }
    const auto is_named = [&](const auto& registration) {
        return preempts_all || registration.second == change.action_key;
    };
    if (std::ranges::none_of(keys_, is_named)) {
        return kConflict;
    }

    std::erase_if(keys_, [&](const auto& registration) {
        const ItNexusId& nexus = registration.first;
        if (nexus == change.requester || !is_named(registration)) {
            return false;
        }
        change.effects.attentions.emplace_back(nexus, SenseCode::registrations_preempted);
        if (change.action == ReserveOutAction::preempt_and_abort) {
            change.effects.to_abort.push_back(nexus);
        }
        return true;
    });
    if (takes_reservation) {
        if (type_ != change.type) {
            tell_other_registrants(change, SenseCode::reservations_released);
        }
        type_ = change.type;
        holder_ = change.requester;
    }
    ++generation_;
    return kGood;
}

Outcome Reservations::report(const srp::Cdb& cdb, Reply& reply) const {
    switch (ReserveInAction{service_action(cdb)}) {
        case ReserveInAction::read_keys:
            report_keys(reply);
            return kGood;
        case ReserveInAction::read_reservation:
            report_reservation(reply);
            return kGood;
        case ReserveInAction::report_capabilities:
            reply.put(Capabilities{});
            return kGood;
        case ReserveInAction::read_full_status:
            report_full_status(reply);
            return kGood;
    }
    return kInvalidCdb;
}

void Reservations::report_keys(Reply& reply) const {
    reply.put(header_for(generation_, keys_.size() * sizeof(Be64)));
    for (const auto& [nexus, key] : keys_) {
        reply.put(Be64(key));
    }
}

void Reservations::report_reservation(Reply& reply) const {
    reply.put(header_for(generation_, type_ ? sizeof(ReservationDescriptor) : 0));
    if (type_) {
        const uint64_t key = is_held_by_all_registrants(*type_) ? 0 : keys_.at(holder_);
        reply.put(ReservationDescriptor{.key = key, .scope_and_type = to_underlying(*type_)});
    }
}

void Reservations::report_full_status(Reply& reply) const {
    reply.put(header_for(generation_, keys_.size() * sizeof(FullStatusDescriptor)));
    for (const auto& [nexus, key] : keys_) {
        reply.put(
            FullStatusDescriptor{.key = key,
                                 .is_holder = is_holder(nexus),
                                 .type = is_holder(nexus) ? to_underlying(*type_) : uint8_t{0},
                                 .port = relative_port(nexus.port),
                                 .transport_id = {.extension = nexus.initiator.extension,
                                                  .guid = to_underlying(nexus.initiator.guid)}});
    }
}

}  // namespace twinpath::target
