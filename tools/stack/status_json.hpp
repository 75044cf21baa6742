#pragma once

#include <string>

#include "tools/host/sliced_replies.hpp"
#include "transport/scsi/reservations.hpp"

namespace twinpath::stack {

class InitiatorHost;

// What `twinpath status --json` prints. Scripts rely on the fields: add, and never rename.
std::string status_json(const InitiatorHost& host);
// Each disk is shown as it is when its turn comes. `expected_mtu` is for a survey.
host::Slicer status_slices(const InitiatorHost& host, std::optional<uint32_t> expected_mtu = {});
std::string status_json(const scsi::ReservationStatus& status, scsi::ReservationKey own_key);

}  // namespace twinpath::stack
