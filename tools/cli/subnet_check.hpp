#pragma once

#include "tools/monitor/machine_checks.hpp"
#include "transport/io/address.hpp"

namespace twinpath::cli {

// Whether traffic for this address arrives on its own interface. Empty unless another interface is
// in the same IPv4 subnet.
std::optional<monitor::Finding> check_shared_subnet(const IpAddress& local);

}  // namespace twinpath::cli
