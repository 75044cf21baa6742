#pragma once

#include <cstdint>

namespace twinpath {

// Of a disk or file. `end` is the first byte after it.
struct ByteRange {
    bool operator==(const ByteRange&) const = default;

    uint64_t start = 0;
    uint64_t end = 0;
};

}  // namespace twinpath
