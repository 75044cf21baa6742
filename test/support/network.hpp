#pragma once

#include <string_view>
#include <vector>

#include "transport/io/address.hpp"
#include "transport/verbs/device.hpp"

namespace twinpath::test {

IpAddress ip(std::string_view text);

// For hosts 1 and 2. Made of the process ID, so that tests which run at once do not collide.
IpAddress loopback_address(uint32_t host);

// Throws if no counter has that name.
uint64_t value_of(const std::vector<verbs::Counter>& counters, std::string_view name);

}  // namespace twinpath::test
