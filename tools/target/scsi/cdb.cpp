#include "tools/target/scsi/cdb.hpp"

namespace twinpath::target {
namespace {

using scsi::Opcode;
using srp::Cdb;
using srp::DataDirection;

// In byte 1.
constexpr uint8_t kProtectionMask = 0xe0;
constexpr uint8_t kForceUnitAccess = 0x08;
constexpr uint8_t kUnmap = 0x08;
constexpr uint8_t kNoDataOut = 0x01;
constexpr uint8_t kAnchoredUnmap = 0x01;
// In byte 4 of START STOP UNIT.
constexpr uint8_t kLoadOrEject = 0x02;
// In the last byte: NACA and LINK.
constexpr uint8_t kUnsupportedControls = 0x05;

constexpr uint32_t kLba6Mask = 0x1fffff;
constexpr uint32_t kBlocksIfZero6 = 256;

// The group code in the top bits of the operation code tells.
size_t size_of(const Cdb& cdb) {
    constexpr std::array<uint8_t, 8> kSizes{6, 10, 10, 16, 16, 12, 16, 16};
    return kSizes[cdb[0] >> 5];
}

struct BlockRange {
    uint64_t first = 0;
    uint32_t count = 0;
};

BlockRange block_range(const Cdb& cdb) {
    switch (size_of(cdb)) {
        case 6:
            return {field_at<Be24>(cdb, 1) & kLba6Mask, cdb[4] == 0 ? kBlocksIfZero6 : cdb[4]};
        case 10:
            return {field_at<Be32>(cdb, 2), field_at<Be16>(cdb, 7)};
        case 12:
            return {field_at<Be32>(cdb, 2), field_at<Be32>(cdb, 6)};
        default:
            return {field_at<Be64>(cdb, 2), field_at<Be32>(cdb, 10)};
    }
}

// The allocation length or parameter list length, where a CDB of this size usually has it.
uint32_t usual_length(const Cdb& cdb) {
    return size_of(cdb) == 6 ? cdb[4] : block_range(cdb).count;
}

Outcome decode_range(const Cdb& cdb, const Geometry& geometry, Plan& plan) {
    const BlockRange range = block_range(cdb);
    if (!fits_within(range.first, range.count, geometry.blocks)) {
        return kOutOfRange;
    }
    plan.offset = range.first * geometry.block_size;
    plan.length = uint64_t{range.count} * geometry.block_size;
    return kGood;
}

Outcome decode_transfer(const Cdb& cdb, const Geometry& geometry, uint32_t max_transfer,
                        Plan& plan) {
    const uint8_t flags = size_of(cdb) == 6 ? 0 : cdb[1];
    if ((flags & kProtectionMask) != 0) {
        return kInvalidCdb;
    }
    if (const Outcome outcome = decode_range(cdb, geometry, plan); !outcome.is_good()) {
        return outcome;
    }
    if (plan.length > max_transfer) {
        return kInvalidCdb;
    }
    plan.direction =
        plan.action == Action::read ? DataDirection::from_target : DataDirection::to_target;
    plan.data_length = static_cast<uint32_t>(plan.length);
    plan.force_unit_access = (flags & kForceUnitAccess) != 0;
    return kGood;
}

Outcome decode_write_same(const Cdb& cdb, const Geometry& geometry, Plan& plan) {
    const uint8_t known_flags = size_of(cdb) == 16 ? kUnmap | kNoDataOut : kUnmap;
    if ((cdb[1] & ~known_flags) != 0) {
        return kInvalidCdb;
    }
    if (const Outcome outcome = decode_range(cdb, geometry, plan); !outcome.is_good()) {
        return outcome;
    }
    if (plan.length == 0 || plan.length > kMaxWriteSameBytes) {
        return kInvalidCdb;
    }
    plan.direction = DataDirection::to_target;
    plan.data_length = (cdb[1] & kNoDataOut) != 0 ? 0 : geometry.block_size;
    plan.may_unmap = (cdb[1] & kUnmap) != 0;
    return kGood;
}

Outcome plan_report(uint32_t allocation_length, Plan& plan) {
    plan.direction = DataDirection::from_target;
    plan.data_length = std::min(allocation_length, kMaxParameterData);
    return kGood;
}

// The report type in byte 14 is ignored, and the answer says so by its clear RTP bit.
Outcome decode_lba_status(const Cdb& cdb, const Geometry& geometry, Plan& plan) {
    const uint64_t first = block_range(cdb).first;
    if (first >= geometry.blocks) {
        return kOutOfRange;
    }
    plan.offset = first * geometry.block_size;
    plan.length = std::min(geometry.size() - plan.offset, kMaxMappedBytes);
    return plan_report(usual_length(cdb), plan);
}

Outcome plan_parameters(uint32_t length, Plan& plan) {
    if (length > kMaxParameterData) {
        return kBadParameterLength;
    }
    plan.direction = DataDirection::to_target;
    plan.data_length = length;
    return kGood;
}

std::optional<Action> only_with(const Cdb& cdb, uint8_t wanted_service_action, Action action) {
    return service_action(cdb) == wanted_service_action ? std::optional(action) : std::nullopt;
}

}  // namespace

bool modifies_medium(Action action) {
    return action == Action::write || action == Action::unmap || action == Action::write_same;
}

bool uses_store(Action action) {
    return action == Action::read || action == Action::lba_status || action == Action::flush ||
           modifies_medium(action);
}

std::optional<Action> action_of(const Cdb& cdb) {
    switch (Opcode{cdb[0]}) {
        case Opcode::read_6:
        case Opcode::read_10:
        case Opcode::read_12:
        case Opcode::read_16:
            return Action::read;
        case Opcode::write_6:
        case Opcode::write_10:
        case Opcode::write_12:
        case Opcode::write_16:
            return Action::write;
        case Opcode::synchronize_cache_10:
        case Opcode::synchronize_cache_16:
            return Action::flush;
        case Opcode::write_same_10:
        case Opcode::write_same_16:
            return Action::write_same;
        case Opcode::unmap:
            return Action::unmap;
        case Opcode::test_unit_ready:
            return Action::test_unit_ready;
        case Opcode::start_stop_unit:
            return Action::start_stop_unit;
        case Opcode::request_sense:
            return Action::request_sense;
        case Opcode::inquiry:
            return Action::inquiry;
        case Opcode::report_luns:
            return Action::report_luns;
        case Opcode::mode_sense_6:
        case Opcode::mode_sense_10:
            return Action::mode_sense;
        case Opcode::read_capacity_10:
            return Action::read_capacity;
        case Opcode::service_action_in_16:
            return service_action(cdb) == scsi::kGetLbaStatusAction
                       ? Action::lba_status
                       : only_with(cdb, scsi::kReadCapacity16Action, Action::read_capacity);
        case Opcode::maintenance_in:
            return only_with(cdb, scsi::kTargetPortGroupsAction, Action::report_port_groups);
        case Opcode::maintenance_out:
            return only_with(cdb, scsi::kTargetPortGroupsAction, Action::set_port_groups);
        case Opcode::persistent_reserve_in:
            return Action::reserve_in;
        case Opcode::persistent_reserve_out:
            return Action::reserve_out;
        default:
            return std::nullopt;
    }
}

Outcome refusal_of_unsupported(const Cdb& cdb) {
    const Opcode opcode{cdb[0]};
    const bool is_known = opcode == Opcode::service_action_in_16 ||
                          opcode == Opcode::maintenance_in || opcode == Opcode::maintenance_out;
    return is_known ? kInvalidCdb : Outcome::illegal(scsi::SenseCode::invalid_opcode);
}

Outcome decode(const Cdb& cdb, const Geometry& geometry, uint32_t max_transfer, Plan& plan) {
    if ((cdb[size_of(cdb) - 1] & kUnsupportedControls) != 0) {
        return kInvalidCdb;
    }
    switch (plan.action) {
        case Action::read:
        case Action::write:
            return decode_transfer(cdb, geometry, max_transfer, plan);
        case Action::flush:
            return decode_range(cdb, geometry, plan);
        case Action::lba_status:
            return decode_lba_status(cdb, geometry, plan);
        case Action::write_same:
            return decode_write_same(cdb, geometry, plan);
        case Action::unmap:
            return (cdb[1] & kAnchoredUnmap) != 0 ? kInvalidCdb
                                                  : plan_parameters(usual_length(cdb), plan);
        case Action::set_port_groups:
            return plan_parameters(usual_length(cdb), plan);
        case Action::reserve_out:
            return plan_parameters(field_at<Be32>(cdb, 5), plan);
        case Action::inquiry:
            return plan_report(field_at<Be16>(cdb, 3), plan);
        case Action::read_capacity:
            // The short form has no allocation length.
            return plan_report(size_of(cdb) == 16 ? usual_length(cdb) : kMaxParameterData, plan);
        case Action::request_sense:
        case Action::report_luns:
        case Action::mode_sense:
        case Action::report_port_groups:
        case Action::reserve_in:
            return plan_report(usual_length(cdb), plan);
        case Action::start_stop_unit:
            return (cdb[4] & kLoadOrEject) != 0 ? kInvalidCdb : kGood;
        case Action::test_unit_ready:
            break;
    }
    return kGood;
}

}  // namespace twinpath::target
