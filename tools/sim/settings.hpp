#pragma once

#include "hca_emu/link/sim_link.hpp"
#include "mpio/options.hpp"
#include "tools/sim/workload.hpp"
#include "tools/target/options.hpp"

namespace twinpath::sim {

// All that a seed decides before anything runs.
struct Settings {
    static Settings draw(Random& random);
    // A line for each layer.
    std::vector<std::string> describe() const;

    size_t path_count() const { return (is_mesh ? hcas * hcas : hcas) * host.channels; }

    size_t hcas = 2;       // of the host, and of the target
    bool is_mesh = false;  // else HCA N reaches only port N
    emu::SimLinkOptions link;
    std::optional<verbs::Psn> first_psn;

    mpio::Options host;
    bool reserves = false;  // the host holds a persistent reservation

    target::TargetOptions target;
    std::vector<target::PortLimits> ports;
    Duration store_latency{};

    std::vector<WorkloadOptions> luns;
    unsigned faults = 0;
};

}  // namespace twinpath::sim
