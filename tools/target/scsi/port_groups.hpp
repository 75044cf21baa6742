#pragma once

#include "tools/target/options.hpp"
#include "tools/target/scsi/cdb.hpp"
#include "tools/target/scsi/it_nexus.hpp"
#include "tools/target/scsi/port_table.hpp"
#include "tools/target/scsi/reply.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::target {

bool is_supported(scsi::AccessState state);

// ALUA for one logical unit. What is done to a port is done to its group.
class PortGroups : Pinned {
public:
    // Gets the nexus that asked for the change, or null.
    using ChangeHandler = std::function<void(const ItNexus*)>;

    PortGroups(Scheduler& scheduler, const PortTable& ports, ChangeHandler on_change);

    scsi::AccessState state(uint32_t port) const;
    Outcome check(Action action, uint32_t port) const;

    // Implicit transitions. restore() undoes impose(), which is for faults.
    void set(uint32_t port, scsi::AccessState state, Duration transition);
    void impose(uint32_t port, scsi::AccessState state, Duration transition);
    void restore(uint32_t port) { impose(port, group_of(port).configured, {}); }

    // REPORT and SET TARGET PORT GROUPS.
    Outcome report(const srp::Cdb& cdb, Reply& reply) const;
    Outcome set_explicitly(ConstBytes parameters, const ItNexus& requester);

private:
    enum class Cause : uint8_t { none = 0, command = 1, implicit = 2 };

    struct Group {
        scsi::AccessState state = scsi::AccessState::optimized;
        scsi::AccessState configured = scsi::AccessState::optimized;
        std::optional<Instant> transitioning_until;
        Cause cause = Cause::none;
    };

    Group& group_of(uint32_t port) { return groups_[ports_.leader_of(port)]; }
    void finish_transitions();
    void put_groups(Reply& reply) const;

    Scheduler& scheduler_;
    const PortTable& ports_;
    ChangeHandler on_change_;
    std::array<Group, kMaxPorts> groups_;
    Timer transition_timer_;
};

}  // namespace twinpath::target
