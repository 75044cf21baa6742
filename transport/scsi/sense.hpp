#pragma once

#include <string>

#include "transport/io/bytes.hpp"
#include "transport/scsi/codes.hpp"

namespace twinpath::scsi {

using FixedSense = std::array<uint8_t, 18>;

FixedSense encode(const Sense& sense);

// Takes the fixed and the descriptor format. Empty if it is neither.
std::optional<Sense> parse_sense(ConstBytes bytes);

// Whether the command was not carried out, for a reason that ends by itself: the unit had something
// to report first, or is in the middle of a long operation.
bool asks_for_patience(const Sense& sense);
// Whether this unit attention is one of those for a power-on or a reset.
bool tells_of_reset(SenseCode attention);
// Whether, after this unit attention, a LUN may be another disk than before.
bool casts_doubt_on_identity(SenseCode attention);
// Whether the command was refused for what it is, and not for the unit's state.
bool is_unsupported(const Sense& sense);

// The additional sense code without its qualifier.
constexpr uint8_t family_of(SenseCode code) {
    return static_cast<uint8_t>(to_underlying(code) >> 8);
}

// "medium error (03/11/00)"
std::string describe(const Sense& sense);
std::string_view describe(AccessState state);

}  // namespace twinpath::scsi
