#include "hca_emu/limits.hpp"

#include <fmt/core.h>

#include <bit>

namespace twinpath::emu {

Result<void> check_mtu(verbs::Mtu mtu) {
    const uint32_t bytes = to_underlying(mtu);
    if (!std::has_single_bit(bytes) || mtu < verbs::Mtu::b256 || mtu > verbs::Mtu::b32768) {
        return Error{Errc::invalid_argument,
                     fmt::format("the MTU is {}; use a power of two from 256 to 32768", bytes)};
    }
    return {};
}

Error out_of_range(std::string_view what, uint64_t value, uint64_t least, uint64_t most) {
    return {Errc::invalid_argument,
            fmt::format("{} is {}; keep it between {} and {}", what, value, least, most)};
}

}  // namespace twinpath::emu
