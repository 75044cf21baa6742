#pragma once

#include "transport/scsi/codes.hpp"
#include "transport/srp/information_units.hpp"

// Builds the commands that the initiator sends.
namespace twinpath::scsi {

using srp::Cdb;

struct Extent {
    uint64_t first_block = 0;
    uint32_t blocks = 0;
};

Cdb test_unit_ready();
Cdb inquiry(uint16_t allocation);
Cdb inquiry(VpdPage page, uint16_t allocation);
Cdb report_luns(uint32_t allocation);
Cdb read_capacity(uint32_t allocation);
Cdb mode_sense_caching(uint8_t allocation);
Cdb report_port_groups(uint32_t allocation);

Cdb read(Extent extent);
Cdb write(Extent extent, bool force_unit_access);
Cdb write_same(Extent extent, bool may_deallocate);
Cdb synchronize_cache();
Cdb get_lba_status(uint64_t first_block, uint32_t allocation);

struct UnmapParameters {
    Be16 data_length = 22;
    Be16 descriptors_length = 16;
    Reserved<4> reserved1{};
    Be64 first_block;
    Be32 blocks;
    Reserved<4> reserved2{};
};
static_assert(sizeof(UnmapParameters) == 24);

// Goes with one UnmapParameters.
Cdb unmap();

struct SetPortGroupParameters {
    Reserved<4> reserved1{};
    AccessState state = AccessState::optimized;
    uint8_t reserved2 = 0;
    Be16 group;
};
static_assert(sizeof(SetPortGroupParameters) == 8);

// Goes with one SetPortGroupParameters.
Cdb set_port_groups();

}  // namespace twinpath::scsi
