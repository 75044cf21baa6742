#pragma once

#include <vector>

#include "transport/scsi/codes.hpp"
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

struct ReservationCapabilities {
    static constexpr uint8_t kCanPersist = 0x01;     // PTPL_C, in `features`
    static constexpr uint8_t kTypeMaskValid = 0x80;  // TMV, in `flags`
    static constexpr uint8_t kPersists = 0x01;       // PTPL_A, in `flags`

    Be16 length = 8;
    uint8_t features = 0;
    uint8_t flags = 0;
    Be16 type_mask;
    Reserved<2> reserved{};
};
static_assert(sizeof(ReservationCapabilities) == 8);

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
    static constexpr uint8_t kOtherInitiators = 0x08;   // SPEC_I_PT
    static constexpr uint8_t kAllTargetPorts = 0x04;    // ALL_TG_PT
    static constexpr uint8_t kThroughPowerLoss = 0x01;  // APTPL, which only registering looks at

    Be64 key;
    Be64 action_key;
    Reserved<4> obsolete1{};
    uint8_t flags = 0;
    Reserved<3> obsolete2{};
};
static_assert(sizeof(ReserveOutParameters) == 24);

srp::Cdb reserve_in(ReserveInAction action, uint16_t allocation);
// Goes with ReserveOutParameters.
srp::Cdb reserve_out(ReserveOutAction action, std::optional<ReservationType> type);

// Both return false if the reply is cut short.
bool parse_keys(ConstBytes data, ReservationStatus& status);
bool parse_reservation(ConstBytes data, ReservationStatus& status);

}  // namespace twinpath::scsi
