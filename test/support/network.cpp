#include "test/support/network.hpp"

#include <unistd.h>

#include "test/support/results.hpp"

namespace twinpath::test {

IpAddress ip(std::string_view text) {
    return must(IpAddress::parse(text));
}

IpAddress loopback_address(uint32_t host) {
    return IpAddress::from_v4(0x7f000000 | static_cast<uint32_t>(getpid()) << 2 | host);
}

uint64_t value_of(const std::vector<verbs::Counter>& counters, std::string_view name) {
    for (const verbs::Counter& counter : counters) {
        if (counter.name == name) {
            return counter.value;
        }
    }
    throw std::runtime_error("no counter is named " + std::string(name));
}

}  // namespace twinpath::test
