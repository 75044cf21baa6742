#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

namespace twinpath::exports {

struct ByteRange {
    uint64_t begin = 0;
    uint64_t end = 0;
};

// Where to look for data: in rising order, without overlaps, and at most 1 GiB in all. That is the
// whole of a disk up to that size.
std::vector<ByteRange> places_to_search(uint64_t disk_size);

// The offset of the first byte in those places that is not zero. Fails if one of them cannot be
// read, or not within `limit`. Blocks on the device.
Result<std::optional<uint64_t>> find_data(const std::string& device, uint64_t disk_size,
                                          Duration limit);

}  // namespace twinpath::exports
