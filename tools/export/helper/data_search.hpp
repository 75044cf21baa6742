#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transport/io/byte_range.hpp"
#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

namespace twinpath::exports {

// At most 64 MiB, and at most 1 GiB. Each is the whole of a disk up to that size.
enum class SearchDepth { essential, thorough };

// Where to look for data: in rising order, and without overlaps.
std::vector<ByteRange> places_to_search(uint64_t disk_size, SearchDepth depth);

struct SearchLimits {
    Duration essential = 2min;  // past which the search fails
    Duration thorough = 20s;    // past which it ends, so that a slow disk can be formatted too
};

// The offset of a byte in those places that is not zero. Fails if one of them cannot be read.
// Blocks on the device.
Result<std::optional<uint64_t>> find_data(const std::string& device, uint64_t disk_size,
                                          SearchLimits limits = {});

}  // namespace twinpath::exports
