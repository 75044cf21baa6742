#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "transport/io/time.hpp"

namespace twinpath::mpio {

// Counts latencies in buckets of whole microseconds, four for each doubling, up to two minutes.
struct LatencyHistogram {
    static constexpr size_t kBuckets = 104;

    // The first latency that is too long for this bucket. The last one also takes all beyond.
    static constexpr std::chrono::microseconds limit_of(size_t bucket) {
        const size_t next = bucket + 1;
        return std::chrono::microseconds(next < 4 ? next : (4 + next % 4) << (next / 4 - 1));
    }

    void add(Duration latency) {
        const auto micros = static_cast<uint64_t>(latency / 1us);
        const size_t shift = 61 - std::countl_zero(micros | 4);
        ++counts[std::min(4 * shift + (micros >> shift), kBuckets - 1)];
        total += latency;
    }

    std::array<uint64_t, kBuckets> counts{};
    Duration total{};
};

}  // namespace twinpath::mpio
