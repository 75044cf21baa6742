#pragma once

#include <string>
#include <vector>

#include "tools/lab/sim/cluster.hpp"

namespace twinpath::sim {

// Questions about a cluster at one moment. None changes it.

// Holds the paths and disks to rule 1.
void check_structure(const Cluster& cluster, Judge& judge);
// Whether every disk has all its paths but those to a clone, and no doubt.
bool is_whole(const Cluster& cluster);
uint64_t path_failures(const Cluster& cluster);

// Of the host's HCAs, and then of the targets'.
using Usages = std::vector<verbs::DeviceUsage>;
Usages usages_of(const Cluster& cluster);
std::string describe_usage(const verbs::DeviceUsage& usage);
// Empty if all is as it was at the baseline, before the first request.
std::string find_leak(const Cluster& cluster, const Usages& baseline);

}  // namespace twinpath::sim
