#pragma once

#include "transport/scsi/codes.hpp"

namespace twinpath::target {

// How a command ended. The default is GOOD.
struct Outcome {
    static constexpr Outcome check(scsi::SenseKey key, scsi::SenseCode code) {
        return {scsi::Status::check_condition, {key, code}};
    }
    static constexpr Outcome illegal(scsi::SenseCode code) {
        return check(scsi::SenseKey::illegal_request, code);
    }

    bool is_good() const { return status == scsi::Status::good; }

    scsi::Status status = scsi::Status::good;
    scsi::Sense sense;
};

constexpr Outcome kGood{};
constexpr Outcome kConflict{.status = scsi::Status::reservation_conflict};
constexpr Outcome kInvalidCdb = Outcome::illegal(scsi::SenseCode::invalid_field_in_cdb);
constexpr Outcome kInvalidIu = Outcome::illegal(scsi::SenseCode::invalid_field_in_iu);
constexpr Outcome kInvalidParameter =
    Outcome::illegal(scsi::SenseCode::invalid_field_in_parameters);
constexpr Outcome kBadParameterLength =
    Outcome::illegal(scsi::SenseCode::parameter_list_length_error);
constexpr Outcome kOutOfRange = Outcome::illegal(scsi::SenseCode::lba_out_of_range);
constexpr Outcome kNoSuchLun = Outcome::illegal(scsi::SenseCode::lun_not_supported);

}  // namespace twinpath::target
