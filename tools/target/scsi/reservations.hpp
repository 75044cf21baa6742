#pragma once

#include <vector>

#include "tools/target/reservation_store.hpp"
#include "tools/target/scsi/cdb.hpp"
#include "tools/target/scsi/port_table.hpp"
#include "tools/target/scsi/reply.hpp"

// The rules of persistent reservations.
namespace twinpath::target {

bool permits(const ReservationState& state, Action action, const Registrant& nexus);

// PERSISTENT RESERVE IN.
Outcome report_reservations(const ReservationState& state, const srp::Cdb& cdb,
                            const PortTable& ports, bool can_persist, Reply& reply);

// What a PERSISTENT RESERVE OUT comes to. It has no effect until `state` has been saved.
struct ReservationChange {
    Outcome outcome;
    ReservationState state;
    std::vector<std::pair<Registrant, scsi::SenseCode>> attentions;
    std::vector<Registrant> to_abort;
};

ReservationChange plan_change(const ReservationState& state, const srp::Cdb& cdb,
                              ConstBytes parameters, const Registrant& requester, bool can_persist);

}  // namespace twinpath::target
