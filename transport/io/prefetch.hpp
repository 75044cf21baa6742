#pragma once

#include "transport/io/bytes.hpp"

namespace twinpath {

// The CPU's own prefetching stops at the end of each such page.
constexpr size_t kPrefetchPage = 4096;

// This never faults.
inline void prefetch(const std::byte* start, size_t size) {
    constexpr size_t kLine = 64;
    constexpr int kIntoSecondLevel = 2;
    for (size_t at = 0; at < size; at += kLine) {
        __builtin_prefetch(start + at, 0, kIntoSecondLevel);
    }
}

// For a copy of a page or so that is soon to come. Asking for more than its start at once would
// make the CPU wait.
inline void prefetch_page(const std::byte* start) {
    constexpr size_t kStart = 768;
    prefetch(start, kStart);
}

}  // namespace twinpath
