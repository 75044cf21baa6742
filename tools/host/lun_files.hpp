#pragma once

#include "tools/target/file_store.hpp"

// What a target keeps in its state directory, as JSON; docs/target.md gives the formats.
namespace twinpath::host {

constexpr size_t kMaxLunFileSize = kMiB;

// An image or a device that has been served.
struct ImageRecord {
    bool operator==(const ImageRecord&) const = default;

    std::string path;
    std::string mount_point;  // of its directory
    uint64_t noted_at = 0;    // nanoseconds since 1970
    target::Wwid wwid;
    uint64_t size = 0;
    std::vector<target::ByteRange> lost;
};

struct ReservationRecord {
    bool operator==(const ReservationRecord&) const = default;

    target::Wwid wwid;
    std::string image;      // its path when this was written
    uint64_t sequence = 0;  // of two records, the later has the higher
    // Empty in a copy that had no room for it.
    std::optional<target::ReservationState> state;
};

std::string text_of(const ImageRecord& record);
std::string text_of(const ReservationRecord& record);

// An error only says what is wrong: "is damaged".
Result<ImageRecord> parse_image_record(std::string_view text);
Result<ReservationRecord> parse_reservation_record(std::string_view text);

}  // namespace twinpath::host
