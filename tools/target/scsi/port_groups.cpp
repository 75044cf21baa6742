#include "tools/target/scsi/port_groups.hpp"

namespace twinpath::target {
namespace {

using scsi::AccessState;

// Transitioning, unavailable, standby, non-optimized and optimized.
constexpr uint8_t kSupportedStates = 0x8f;
constexpr uint8_t kStateMask = 0x0f;
constexpr unsigned kFormatShift = 5;
constexpr uint8_t kExtendedFormat = 1;

struct ExtendedHeader {
    uint8_t format = kExtendedFormat << 4;
    uint8_t transition_seconds = 0;  // not stated
    Reserved<2> reserved{};
};

struct GroupDescriptor {
    AccessState state{};
    uint8_t supported_states = kSupportedStates;
    Be16 group;
    uint8_t reserved1 = 0;
    uint8_t cause = 0;
    uint8_t vendor_specific = 0;
    uint8_t port_count = 0;
};

struct SetDescriptor {
    AccessState state() const { return static_cast<AccessState>(raw_state & kStateMask); }

    uint8_t raw_state = 0;
    uint8_t reserved = 0;
    Be16 group;
};
static_assert(sizeof(GroupDescriptor) == 8 && sizeof(SetDescriptor) == 4);

void put_group(GroupDescriptor descriptor, std::span<const uint16_t> relative_ports, Reply& reply) {
    descriptor.port_count = static_cast<uint8_t>(relative_ports.size());
    reply.put(descriptor);
    for (const uint16_t port : relative_ports) {
        reply.put(Be32(port));
    }
}

bool works_while_transitioning(Action action) {
    return action == Action::inquiry || action == Action::report_luns ||
           action == Action::request_sense || action == Action::report_port_groups;
}

bool works_while_unavailable(Action action) {
    return works_while_transitioning(action) || action == Action::set_port_groups;
}

// SPC leaves READ CAPACITY open. Without it Linux cannot attach a standby path.
bool works_in_standby(Action action) {
    return works_while_unavailable(action) || action == Action::mode_sense ||
           action == Action::read_capacity || action == Action::reserve_in ||
           action == Action::reserve_out;
}

Outcome unless(bool works, scsi::SenseCode code) {
    return works ? kGood : Outcome::check(scsi::SenseKey::not_ready, code);
}

}  // namespace

bool is_supported(AccessState state) {
    return state <= AccessState::unavailable || state == AccessState::transitioning;
}

PortGroups::PortGroups(Scheduler& scheduler, const PortTable& ports, ChangeHandler on_change)
    : scheduler_(scheduler),
      ports_(ports),
      on_change_(std::move(on_change)),
      transition_timer_(scheduler, [this] { finish_transitions(); }) {}

AccessState PortGroups::state(uint32_t port) const {
    const Group& group = groups_[ports_.leader_of(port)];
    return group.transitioning_until ? AccessState::transitioning : group.state;
}

Outcome PortGroups::check(Action action, uint32_t port) const {
    switch (state(port)) {
        case AccessState::standby:
            return unless(works_in_standby(action), scsi::SenseCode::port_standby);
        case AccessState::unavailable:
            return unless(works_while_unavailable(action), scsi::SenseCode::port_unavailable);
        case AccessState::transitioning:
            return unless(works_while_transitioning(action), scsi::SenseCode::port_transitioning);
        default:
            return kGood;
    }
}

void PortGroups::set(uint32_t port, AccessState state, Duration transition) {
    group_of(port).configured = state;
    impose(port, state, transition);
}

void PortGroups::impose(uint32_t port, AccessState state, Duration transition) {
    Group& group = group_of(port);
    if (state == this->state(port) && state == group.state && transition == Duration::zero()) {
        return;
    }
    group.state = state;
    group.cause = Cause::implicit;
    group.transitioning_until = scheduler_.now() + transition;
    finish_transitions();
}

void PortGroups::finish_transitions() {
    transition_timer_.cancel();
    bool changed = false;
    for (Group& group : groups_) {
        const std::optional<Instant> end = group.transitioning_until;
        if (end && *end <= scheduler_.now()) {
            group.transitioning_until.reset();
            changed = changed || group.state != AccessState::transitioning;
        } else if (end) {
            transition_timer_.arm_by(*end);
        }
    }
    if (changed) {
        on_change_(nullptr);
    }
}

Outcome PortGroups::report(const srp::Cdb& cdb, Reply& reply) const {
    const unsigned format = cdb[1] >> kFormatShift;
    if (format > kExtendedFormat) {
        return kInvalidCdb;
    }
    const auto put_body = [&](Reply& to) {
        if (format == kExtendedFormat) {
            to.put(ExtendedHeader{});
        }
        put_groups(to);
    };
    Reply measured({});
    put_body(measured);
    reply.put(Be32(static_cast<uint32_t>(measured.size())));
    put_body(reply);
    return kGood;
}

void PortGroups::put_groups(Reply& reply) const {
    std::map<uint32_t, std::vector<uint16_t>> members;
    for (uint32_t port = 0; port < ports_.count(); ++port) {
        members[ports_.leader_of(port)].push_back(ports_.relative_port(port));
    }
    for (const auto& [leader, relative_ports] : members) {
        put_group({.state = state(leader),
                   .group = ports_.group_of(leader),
                   .cause = to_underlying(groups_[leader].cause)},
                  relative_ports, reply);
    }
    for (const Imitation::RemoteGroup& remote : ports_.remote_groups()) {
        put_group({.state = remote.state, .group = remote.group}, remote.relative_ports, reply);
    }
}

Outcome PortGroups::set_explicitly(ConstBytes parameters, const ItNexus& requester) {
    if (parameters.size() % sizeof(SetDescriptor) != 0) {
        return kBadParameterLength;
    }
    if (parameters.empty()) {
        return kGood;
    }
    // The header is reserved, and as long as a descriptor.
    const auto descriptors = std::span(reinterpret_cast<const SetDescriptor*>(parameters.data()),
                                       parameters.size() / sizeof(SetDescriptor))
                                 .subspan(1);
    for (const SetDescriptor& descriptor : descriptors) {
        if (!ports_.leader_of_group(descriptor.group.get()) ||
            descriptor.state() > AccessState::unavailable) {
            return kInvalidParameter;
        }
    }
    bool changed = false;
    for (const SetDescriptor& descriptor : descriptors) {
        const uint32_t port = *ports_.leader_of_group(descriptor.group.get());
        changed = changed || state(port) != descriptor.state();
        groups_[port] = {
            .state = descriptor.state(), .configured = descriptor.state(), .cause = Cause::command};
    }
    if (changed) {
        on_change_(&requester);
    }
    return kGood;
}

}  // namespace twinpath::target
