#pragma once

#include "tools/lab/sim/cluster.hpp"

namespace twinpath::sim {

// Runs the world until `done`, and throws if that takes too long or a rule is broken.
using Await = std::function<void(std::string_view what, const std::function<bool()>& done)>;

// Once the faults have ended, whatever they left on the disk: each step of a contest must end as
// the manual says. The second host is gone afterwards.
void play_last_round(const Scheduler& scheduler, Cluster& cluster, Judge& judge,
                     const Await& await);

}  // namespace twinpath::sim
