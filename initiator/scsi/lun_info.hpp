#pragma once

#include <string>
#include <vector>

#include "initiator/scsi/codes.hpp"
#include "transport/srp/information_units.hpp"

namespace twinpath::scsi {

// What one path has learnt of one logical unit.
struct LunInfo {
    bool can_be_activated() const { return has_explicit_alua && access == AccessState::standby; }

    srp::Lun lun{};
    bool is_disk = false;
    std::string vendor;
    std::string product;
    std::string wwid;  // empty if the unit has no identifier of its own

    uint64_t blocks = 0;  // 0 if the port would not tell
    uint32_t block_size = 0;
    bool read_only = false;
    bool is_thin = false;
    bool unmapped_reads_zero = false;

    // In blocks, and 0 where the unit states none.
    uint32_t max_transfer = 0;
    uint32_t max_unmap = 0;
    uint32_t max_write_same = 0;

    bool has_implicit_alua = false;
    bool has_explicit_alua = false;
    uint16_t port_group = 0;
    AccessState access = AccessState::optimized;
};

// Each takes the bytes that a command returned, and leaves alone what they do not cover.
std::vector<srp::Lun> parse_lun_list(ConstBytes data);
void parse_inquiry(ConstBytes data, LunInfo& info);
void parse_identification(ConstBytes data, LunInfo& info);
void parse_capacity(ConstBytes data, LunInfo& info);
void parse_block_limits(ConstBytes data, LunInfo& info);
void parse_mode_header(ConstBytes data, LunInfo& info);
void parse_port_groups(ConstBytes data, LunInfo& info);

}  // namespace twinpath::scsi
