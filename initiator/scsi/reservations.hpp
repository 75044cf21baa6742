#pragma once

#include <vector>

#include "initiator/scsi/codes.hpp"
#include "transport/srp/information_units.hpp"

// PERSISTENT RESERVE IN and OUT.
namespace twinpath::scsi {

// 0 is no key.
enum class ReservationKey : uint64_t {};

// The data of PERSISTENT RESERVE IN.
struct ReportHeader {
    Be32 generation;
    Be32 length;
};

struct ReservationDescriptor {
    Be64 key;
    Reserved<5> reserved{};
    uint8_t scope_and_type = 0;
    Reserved<2> obsolete{};
};

struct Reservation {
    bool operator==(const Reservation&) const = default;

    ReservationKey holder{};  // 0 if all registrants hold it
    ReservationType type = ReservationType::write_exclusive;
};

struct ReservationStatus {
    uint32_t generation = 0;
    std::vector<ReservationKey> keys;  // one for each registered path, of any host
    std::optional<Reservation> reservation;
};

struct ReserveOutParameters {
    Be64 key;
    Be64 action_key;
    Reserved<8> reserved{};
};
static_assert(sizeof(ReserveOutParameters) == 24);

srp::Cdb reserve_in(ReserveInAction action, uint16_t allocation);
// Goes with ReserveOutParameters.
srp::Cdb reserve_out(ReserveOutAction action, std::optional<ReservationType> type);

// Both return false if the reply is cut short.
bool parse_keys(ConstBytes data, ReservationStatus& status);
bool parse_reservation(ConstBytes data, ReservationStatus& status);

}  // namespace twinpath::scsi
