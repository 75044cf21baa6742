#pragma once

#include <vector>

#include "transport/io/bytes.hpp"

// The answer to GET LBA STATUS.
namespace twinpath::scsi {

struct LbaStatusHeader {
    Be32 length;  // of all that follows this field
    Reserved<4> reserved{};
};

struct LbaStatusDescriptor {
    static constexpr uint8_t kMapped = 0;
    static constexpr uint8_t kDeallocated = 1;

    Be64 first_block;
    Be32 blocks;
    uint8_t provisioning = kMapped;
    Reserved<3> reserved{};
};
static_assert(sizeof(LbaStatusHeader) == 8 && sizeof(LbaStatusDescriptor) == 16);

constexpr size_t lba_status_size(size_t descriptors) {
    return sizeof(LbaStatusHeader) + descriptors * sizeof(LbaStatusDescriptor);
}

struct BlockRun {
    bool operator==(const BlockRun&) const = default;

    uint64_t blocks = 0;
    bool is_deallocated = false;
};

// Runs that follow one another from `first_block`, and cover at most `blocks`. Empty if the answer
// is about other blocks or contradicts itself, since none of it can then be believed.
std::vector<BlockRun> parse_lba_status(ConstBytes data, uint64_t first_block, uint64_t blocks);

}  // namespace twinpath::scsi
