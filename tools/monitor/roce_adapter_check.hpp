#pragma once

#include <filesystem>
#include <optional>

#include "tools/monitor/machine_checks.hpp"

namespace twinpath::monitor {

// A warning if an RDMA device of the kernel does RoCEv2 on this network interface. It then takes
// the packets for UDP port 4791, which an adapter does before any socket or capture sees them.
std::optional<Finding> check_roce_adapter(
    const std::string& interface, const std::filesystem::path& devices = "/sys/class/infiniband");

}  // namespace twinpath::monitor
