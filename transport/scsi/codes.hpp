#pragma once

#include <cstdint>

// The numbers of SAM, SPC and SBC that both the initiator and the target use.
namespace twinpath::scsi {

enum class Opcode : uint8_t {
    test_unit_ready = 0x00,
    request_sense = 0x03,
    read_6 = 0x08,
    write_6 = 0x0a,
    inquiry = 0x12,
    mode_sense_6 = 0x1a,
    start_stop_unit = 0x1b,
    read_capacity_10 = 0x25,
    read_10 = 0x28,
    write_10 = 0x2a,
    synchronize_cache_10 = 0x35,
    write_same_10 = 0x41,
    unmap = 0x42,
    mode_sense_10 = 0x5a,
    persistent_reserve_in = 0x5e,
    persistent_reserve_out = 0x5f,
    read_16 = 0x88,
    write_16 = 0x8a,
    synchronize_cache_16 = 0x91,
    write_same_16 = 0x93,
    service_action_in_16 = 0x9e,
    report_luns = 0xa0,
    maintenance_in = 0xa3,
    maintenance_out = 0xa4,
    read_12 = 0xa8,
    write_12 = 0xaa,
};

constexpr uint8_t kReadCapacity16Action = 0x10;
constexpr uint8_t kGetLbaStatusAction = 0x12;
constexpr uint8_t kTargetPortGroupsAction = 0x0a;

enum class VpdPage : uint8_t {
    supported_pages = 0x00,
    serial_number = 0x80,
    device_identification = 0x83,
    block_limits = 0xb0,
    block_characteristics = 0xb1,
    provisioning = 0xb2,
    twinpath_node = 0xc0,  // means something else to other vendors
};

enum class Status : uint8_t {
    good = 0x00,
    check_condition = 0x02,
    busy = 0x08,
    reservation_conflict = 0x18,
    task_set_full = 0x28,
    task_aborted = 0x40,
};

// Asymmetric logical unit access: what a group of target ports can do for a LUN.
enum class AccessState : uint8_t {
    optimized = 0x0,
    non_optimized = 0x1,
    standby = 0x2,
    unavailable = 0x3,
    lba_dependent = 0x4,
    offline = 0xe,
    transitioning = 0xf,
};

enum class ReserveInAction : uint8_t {
    read_keys = 0,
    read_reservation = 1,
    report_capabilities = 2,
    read_full_status = 3,
};

enum class ReserveOutAction : uint8_t {
    register_key = 0,
    reserve = 1,
    release = 2,
    clear = 3,
    preempt = 4,
    preempt_and_abort = 5,
    register_and_ignore = 6,
};

enum class ReservationType : uint8_t {
    write_exclusive = 1,
    exclusive_access = 3,
    write_exclusive_registrants_only = 5,
    exclusive_access_registrants_only = 6,
    write_exclusive_all_registrants = 7,
    exclusive_access_all_registrants = 8,
};

enum class SenseKey : uint8_t {
    no_sense = 0x0,
    recovered_error = 0x1,
    not_ready = 0x2,
    medium_error = 0x3,
    hardware_error = 0x4,
    illegal_request = 0x5,
    unit_attention = 0x6,
    data_protect = 0x7,
    aborted_command = 0xb,
};

// The additional sense code in the high byte, and its qualifier in the low one.
enum class SenseCode : uint16_t {
    none = 0x0000,
    port_transitioning = 0x040a,
    port_standby = 0x040b,
    port_unavailable = 0x040c,
    port_offline = 0x0412,
    communication_failure = 0x0800,
    write_error = 0x0c00,
    invalid_field_in_iu = 0x0e03,
    unrecovered_read_error = 0x1100,
    parameter_list_length_error = 0x1a00,
    invalid_opcode = 0x2000,
    lba_out_of_range = 0x2100,
    invalid_field_in_cdb = 0x2400,
    lun_not_supported = 0x2500,
    invalid_field_in_parameters = 0x2600,
    invalid_release = 0x2604,
    write_protected = 0x2700,
    space_allocation_failed = 0x2707,
    medium_changed = 0x2800,
    power_on_or_reset = 0x2900,
    power_on = 0x2901,
    lun_reset = 0x2903,
    mode_changed = 0x2a01,
    reservations_preempted = 0x2a03,
    reservations_released = 0x2a04,
    registrations_preempted = 0x2a05,
    access_state_changed = 0x2a06,
    capacity_changed = 0x2a09,
    saving_not_supported = 0x3900,
    medium_not_present = 0x3a00,
    inquiry_changed = 0x3f03,
    luns_changed = 0x3f0e,
    internal_target_failure = 0x4400,
    invalid_message = 0x4900,
    insufficient_registration_resources = 0x5504,
};

struct Sense {
    SenseKey key = SenseKey::no_sense;
    SenseCode code = SenseCode::none;
    bool is_deferred = false;  // it is about an earlier command, which had ended well

    bool operator==(const Sense&) const = default;
};

}  // namespace twinpath::scsi
