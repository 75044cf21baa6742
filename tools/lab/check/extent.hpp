#pragma once

#include <array>
#include <optional>
#include <string>

#include "transport/io/bytes.hpp"

namespace twinpath::lab {

enum class Damage {
    lost,         // an acknowledged write is not there
    stale,        // older data has come back over newer
    torn,         // only part of an acknowledged write is there
    misdirected,  // data that was written to another place
    corrupt,      // data that nobody wrote
};
constexpr std::array kDamages{Damage::lost, Damage::stale, Damage::torn, Damage::misdirected,
                              Damage::corrupt};
std::string_view name_of(Damage damage);

struct Finding {
    Damage damage = Damage::lost;
    uint64_t offset = 0;  // of the first wrong sector
    uint64_t length = 0;  // of all that are wrong in the extent
    std::string detail;
};

// A range that is always read, written and trimmed whole, by one request at a time, and what it
// may hold. Its writes are numbered from 1.
class Extent {
public:
    Extent(uint64_t offset, uint32_t length) : offset_(offset), length_(length) {}

    uint64_t offset() const { return offset_; }
    uint32_t length() const { return length_; }

    // From now on each sector may hold this version, even if the write fails.
    uint64_t begin_write() { return ++newest_; }
    // And from now on nothing older.
    void acknowledge_write();
    // Afterwards it may hold what it did, or anything that this run did not write.
    void begin_trim() { may_be_blank_ = was_ever_trimmed_ = true; }

    // Damage is reported once, until the extent is written again.
    std::optional<Finding> judge(ConstBytes data, uint64_t run);

private:
    struct Mismatch {
        Damage damage;
        std::string found;
    };

    std::optional<Mismatch> judge_sector(ConstBytes sector, uint64_t offset, uint64_t run) const;

    uint64_t offset_;
    uint32_t length_;
    uint64_t newest_ = 0;
    uint64_t acknowledged_ = 0;
    uint64_t acknowledged_before_ = 0;
    bool may_be_blank_ = true;
    bool could_be_blank_before_ = true;
    bool was_ever_trimmed_ = false;
    bool was_read_back_ = false;  // since the last acknowledged write
    bool is_reported_ = false;
};

}  // namespace twinpath::lab
