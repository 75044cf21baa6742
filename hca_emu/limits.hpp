#pragma once

#include <string_view>

#include "transport/io/bytes.hpp"
#include "transport/io/result.hpp"
#include "transport/verbs/types.hpp"

namespace twinpath::emu {

constexpr uint32_t kMaxQueueDepth = 32768;
constexpr uint32_t kMaxSegments = 32;
constexpr uint32_t kMaxInlineBytes = 1024;
constexpr uint32_t kMaxCompletions = 1 << 20;
constexpr uint32_t kMaxPhysicalRanges = 4096;
// READs and atomics at once, in either direction.
constexpr uint8_t kMaxReadDepth = 64;
// At the smallest MTU this is a quarter of the PSN space.
constexpr uint32_t kMaxMessageSize = kGiB;

// The widths of the protocol's fields.
constexpr uint8_t kMaxTimerCode = 31;
constexpr uint8_t kMaxRetryCount = 7;
constexpr uint32_t kMaxQpNumber = 0xffffff;

Result<void> check_mtu(verbs::Mtu mtu);

Error out_of_range(std::string_view what, uint64_t value, uint64_t least, uint64_t most);

inline Result<void> check_range(std::string_view what, uint64_t value, uint64_t least,
                                uint64_t most) {
    if (value < least || value > most) {
        return out_of_range(what, value, least, most);
    }
    return {};
}

}  // namespace twinpath::emu
