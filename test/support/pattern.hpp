#pragma once

#include <string_view>
#include <vector>

#include "transport/io/bytes.hpp"

namespace twinpath::test {

using Buffer = std::vector<std::byte>;

// Bytes that differ for each seed and at each offset.
Buffer pattern(size_t size, uint64_t seed);

// "0a00 ffff" as four bytes.
Buffer from_hex(std::string_view digits);

// Quick even for megabytes in an unoptimised test.
bool same_bytes(ConstBytes first, ConstBytes second);

}  // namespace twinpath::test
