#pragma once

#include "transport/io/bytes.hpp"

namespace twinpath {

// For a copy of a page or so that is soon to come. The CPU's own prefetching stops at the end of
// each page, and asking it for more than the start of one would make it wait. This never faults.
inline void prefetch_page(const std::byte* start) {
    constexpr size_t kLine = 64;
    constexpr size_t kLines = 12;
    constexpr int kIntoSecondLevel = 2;
    for (size_t line = 0; line < kLines; ++line) {
        __builtin_prefetch(start + line * kLine, 0, kIntoSecondLevel);
    }
}

}  // namespace twinpath
