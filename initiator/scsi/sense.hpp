#pragma once

#include <string>

#include "initiator/scsi/codes.hpp"
#include "transport/io/bytes.hpp"

namespace twinpath::scsi {

using FixedSense = std::array<uint8_t, 18>;

FixedSense encode(const Sense& sense);

// Takes the fixed and the descriptor format. Empty if it is neither.
std::optional<Sense> parse_sense(ConstBytes bytes);

// "medium error (03/11/00)"
std::string describe(const Sense& sense);
std::string_view describe(AccessState state);

}  // namespace twinpath::scsi
