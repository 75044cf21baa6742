#pragma once

#include <string>

#include "transport/scsi/reservations.hpp"

namespace twinpath::stack {

class InitiatorHost;

// What `twinpath status --json` prints. Scripts rely on the fields: add, and never rename.
std::string status_json(const InitiatorHost& host);
std::string status_json(const scsi::ReservationStatus& status, scsi::ReservationKey own_key);

}  // namespace twinpath::stack
