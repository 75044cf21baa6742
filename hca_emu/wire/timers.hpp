#pragma once

#include <cstdint>

#include "transport/io/time.hpp"

// The times that five-bit codes stand for.
namespace twinpath::emu::wire {

constexpr Duration ack_timeout(uint8_t code) {
    return 4096ns * (int64_t{1} << code);
}

// From code 2 the steps are powers of two and the points half-way between. Code 0 follows 31.
constexpr Duration rnr_delay(uint8_t code) {
    constexpr Duration kUnit = 10us;
    if (code == 1) {
        return kUnit;
    }
    const int step = code == 0 ? 32 : code;
    const Duration power = kUnit * (1 << step / 2);
    return step % 2 == 0 ? power : power + power / 2;
}
static_assert(rnr_delay(0) == 655360us && rnr_delay(12) == 640us && rnr_delay(31) == 491520us);

}  // namespace twinpath::emu::wire
