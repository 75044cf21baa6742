#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "transport/scsi/codes.hpp"
#include "transport/srp/information_units.hpp"

namespace twinpath::target {

// What a test has the target say to one command.
struct ScriptedAnswer {
    static constexpr size_t kMaxSense = 88;

    scsi::Status status = scsi::Status::check_condition;
    std::vector<uint8_t> sense;  // sent as it is
    std::vector<uint8_t> data;   // for a report that ends with GOOD
    // The command is carried out as usual, and only its status and sense are replaced.
    bool executes = false;
};

// The ways in which the SCSI side of other targets differs, for tests and the simulator. The
// defaults are Twinpath's own behaviour.
struct Imitation {
    enum class WriteCache {
        with_fua,
        without_fua,  // DPOFUA is clear, and a command with FUA is refused
        off,          // so too, but every write is durable when acknowledged; LIO's default
    };
    enum class PowerOnAttention {
        for_new_nexus,  // unless its login has an epoch
        never,          // LIO
        each_session,   // and in place of the one for a LUN reset; SCST
    };
    enum class Reservations {
        always_persist,
        persist_if_asked,  // a start forgets them unless APTPL was set; LIO
        never_persist,     // APTPL is refused, and they end with the Target
        unsupported,       // invalid operation code
    };
    // Listed by REPORT TARGET PORT GROUPS, but served by another controller.
    struct RemoteGroup {
        uint16_t group = 0;
        std::vector<uint16_t> relative_ports;
        scsi::AccessState state = scsi::AccessState::optimized;
    };
    // Sees each command before anything else does. An empty result leaves it to the target.
    using Script = std::function<std::optional<ScriptedAnswer>(uint32_t lun, uint32_t port,
                                                               const srp::Cdb& cdb)>;

    bool can_persist() const { return reservations < Reservations::never_persist; }

    WriteCache write_cache = WriteCache::with_fua;
    PowerOnAttention power_on_attention = PowerOnAttention::for_new_nexus;
    Reservations reservations = Reservations::always_persist;
    // All LUNs have one T10 vendor designator, no other, and an empty serial number.
    bool shares_one_designator = false;
    // Without TargetOptions::fencing: a connection is forgotten only when its tasks have ended, as
    // on Linux. Otherwise every disconnect request is answered.
    bool keeps_connections_until_drained = false;

    // Two targets that serve one store, and list each other's groups, are the controllers of an
    // array. They share its reservations, but unit attentions and aborts do not cross.
    uint16_t first_relative_port = 1;
    uint16_t first_port_group = 1;
    // All ports are in group `first_port_group`. LIO's default is one group, numbered 0.
    bool has_one_port_group = false;
    std::vector<RemoteGroup> remote_groups;

    Script script;
};

}  // namespace twinpath::target
