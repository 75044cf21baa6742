#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "transport/io/bytes.hpp"

namespace twinpath::sim {

// A write, a trim or a zeroing, of blocks that are counted from the start of the disk.
struct Change {
    bool covers(uint64_t block) const { return block >= first && block - first < count; }

    uint32_t serial = 0;  // rises with each change, from 1
    bool zeroes = false;
    uint64_t first = 0;
    uint64_t count = 0;
};

// Fills a block so that it tells which change wrote it, and for which place.
void stamp(Bytes data, const Change& change, uint64_t block);
// Of the write that stamped this block, or 0 for zeros.
uint32_t serial_in(ConstBytes data);
// "write 17 for block 40", "zeros" or "garbage"
std::string describe_block(ConstBytes data);

// What the blocks of one stretch of a disk may hold, given changes that are made one at a time.
// Until a block has been changed it may hold anything.
class ExtentModel {
public:
    ExtentModel(uint64_t first, size_t count) : first_(first), acknowledged_(count) {}

    void begin(const Change& change);
    void end(bool succeeded);

    // A loss of the cache has left this in the block. Only a change that begins later replaces it
    // for sure.
    void note_rollback(uint64_t block, ConstBytes data);

    bool is_acknowledged(uint64_t block, ConstBytes data) const;
    bool may_hold(uint64_t block, ConstBytes data) const;
    // A change may land while it runs. One that failed may also land until a later one succeeds.
    bool may_land(uint64_t block, ConstBytes data) const;
    // The serial of the last change of this block that succeeded, or 0.
    uint32_t latest(uint64_t block) const { return acknowledged_.at(block - first_).serial; }

private:
    struct Survivor {
        Change change;
        uint32_t last_serial = 0;  // that had begun when it came back
    };

    uint64_t first_;
    std::vector<Change> acknowledged_;  // by block
    std::vector<Change> failed_;
    std::optional<Change> current_;
    uint32_t last_serial_ = 0;
    std::multimap<uint64_t, Survivor> survivors_;  // by block
};

}  // namespace twinpath::sim
