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
    uint8_t port_count = 1;
    Reserved<2> reserved2{};
    Be16 port;
};

struct SetDescriptor {
    AccessState state() const { return static_cast<AccessState>(raw_state & kStateMask); }
    // Group 0 wraps to a port that does not exist.
    uint32_t port() const { return uint32_t{group.get()} - relative_port(0); }

    uint8_t raw_state = 0;
    uint8_t reserved = 0;
    Be16 group;
};
static_assert(sizeof(GroupDescriptor) == 12 && sizeof(SetDescriptor) == 4);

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

PortGroups::PortGroups(Scheduler& scheduler, ChangeHandler on_change)
    : scheduler_(scheduler),
      on_change_(std::move(on_change)),
      transition_timer_(scheduler, [this] { finish_transitions(); }) {}

AccessState PortGroups::state(uint32_t port) const {
    const Group& group = groups_[port];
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
    groups_[port].configured = state;
    impose(port, state, transition);
}

void PortGroups::impose(uint32_t port, AccessState state, Duration transition) {
    Group& group = groups_[port];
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

Outcome PortGroups::report(const srp::Cdb& cdb, uint32_t port_count, Reply& reply) const {
    const unsigned format = cdb[1] >> kFormatShift;
    if (format > kExtendedFormat) {
        return kInvalidCdb;
    }
    const bool is_extended = format == kExtendedFormat;
    const size_t length =
        (is_extended ? sizeof(ExtendedHeader) : 0) + port_count * sizeof(GroupDescriptor);
    reply.put(Be32(static_cast<uint32_t>(length)));
    if (is_extended) {
        reply.put(ExtendedHeader{});
    }
    for (uint32_t port = 0; port < port_count; ++port) {
        reply.put(GroupDescriptor{.state = state(port),
                                  .group = relative_port(port),
                                  .cause = to_underlying(groups_[port].cause),
                                  .port = relative_port(port)});
    }
    return kGood;
}

Outcome PortGroups::set_explicitly(ConstBytes parameters, uint32_t port_count,
                                   const ItNexus& requester) {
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
        if (descriptor.port() >= port_count || descriptor.state() > AccessState::unavailable) {
            return kInvalidParameter;
        }
    }
    bool changed = false;
    for (const SetDescriptor& descriptor : descriptors) {
        changed = changed || state(descriptor.port()) != descriptor.state();
        groups_[descriptor.port()] = {
            .state = descriptor.state(), .configured = descriptor.state(), .cause = Cause::command};
    }
    if (changed) {
        on_change_(&requester);
    }
    return kGood;
}

}  // namespace twinpath::target
