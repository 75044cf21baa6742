#pragma once

#include <string>

#include "initiator/scsi/reservations.hpp"

namespace twinpath::host {

class HcaSet;
class InitiatorHost;
class TargetHost;

// What `twinpath status --json` prints. Scripts rely on the fields: add, and never rename.
std::string status_json(const InitiatorHost& host);
std::string status_json(const TargetHost& host);
std::string status_json(const HcaSet& hcas);
std::string status_json(const scsi::ReservationStatus& status, scsi::ReservationKey own_key);

}  // namespace twinpath::host
