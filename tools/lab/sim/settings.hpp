#pragma once

#include "hca_emu/link/sim_link.hpp"
#include "mpio/options.hpp"
#include "tools/lab/sim/contender.hpp"
#include "tools/lab/sim/workload.hpp"
#include "tools/target/options.hpp"

namespace twinpath::sim {

enum class Make { twinpath, twinpath_without_fencing, lio, scst };

// With two nodes, the last port belongs to the second.
enum class Topology {
    single,
    array,   // two controllers serve one store
    cloned,  // the second node serves a copy, with the same WWID
};

// All that a seed decides before anything runs.
struct Settings {
    static Settings draw(Random& random);
    // A line for each layer.
    std::vector<std::string> describe() const;

    size_t path_count() const { return (is_mesh ? hcas * hcas : hcas) * host.channels; }
    size_t node_count() const { return topology == Topology::single ? 1 : 2; }
    size_t node_of(size_t port) const { return port + 1 == hcas ? node_count() - 1 : 0; }
    bool is_clone(size_t node) const { return topology == Topology::cloned && node == 1; }
    target::TargetOptions options_of_node(size_t node) const;

    size_t hcas = 2;       // of the host, and of the target
    bool is_mesh = false;  // else HCA N reaches only port N
    emu::SimLinkOptions link;
    std::optional<verbs::Psn> first_psn;

    mpio::Options host;
    bool reserves = false;  // the host holds a persistent reservation

    Make make = Make::twinpath;
    Topology topology = Topology::single;
    bool nodes_share_guid = false;
    int64_t clone_extra_blocks = 0;
    target::TargetOptions target;
    std::vector<target::PortLimits> ports;
    Duration store_latency{};

    std::vector<WorkloadOptions> luns;
    std::optional<ContestOptions> contest;  // a second host wants a LUN that the first does
    unsigned faults = 0;
};

}  // namespace twinpath::sim
