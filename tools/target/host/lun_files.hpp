#pragma once

#include <map>

#include "tools/target/file_store.hpp"
#include "tools/target/host_list.hpp"

// What a target keeps in its state directory, as JSON; docs/target.md gives the formats.
namespace twinpath::target {

constexpr size_t kMaxLunFileSize = kMiB;

// An image or a device that has been served.
struct ImageRecord {
    bool operator==(const ImageRecord&) const = default;

    std::string path;
    std::string mount_point;  // of its directory
    uint64_t noted_at = 0;    // nanoseconds since 1970
    Wwid wwid;
    uint64_t size = 0;
    std::vector<ByteRange> lost;
};

struct ReservationRecord {
    bool operator==(const ReservationRecord&) const = default;

    Wwid wwid;
    std::string image;      // its path when this was written
    uint64_t sequence = 0;  // of two records, the later has the higher
    // Empty in a copy that had no room for it.
    std::optional<ReservationState> state;
};

// A LUN as it was asked for.
struct LunRecord {
    bool operator==(const LunRecord&) const = default;

    std::string file;  // absolute, or empty for memory
    uint64_t memory_size = 0;
    uint32_t block_size = 0;
    bool read_only = false;
    std::optional<Wwid> wwid;
    HostList allowed;
};

// What 'twinpath lun' has made of the LUNs that a target was started with. Both are by number.
struct LunChanges {
    bool operator==(const LunChanges&) const = default;

    std::map<uint32_t, LunRecord> given;
    std::map<uint32_t, std::optional<LunRecord>> changed;  // empty for one that was removed
};

std::string text_of(const LunChanges& changes);
std::string text_of(const ImageRecord& record);
std::string text_of(const ReservationRecord& record);

// An error only says what is wrong: "is damaged".
Result<ImageRecord> parse_image_record(std::string_view text);
Result<ReservationRecord> parse_reservation_record(std::string_view text);
Result<LunChanges> parse_lun_changes(std::string_view text);

}  // namespace twinpath::target
