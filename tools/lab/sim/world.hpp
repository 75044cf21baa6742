#pragma once

#include <stdexcept>

#include "hca_emu/hca.hpp"
#include "hca_emu/link/faulty_link.hpp"
#include "hca_emu/link/sim_link.hpp"
#include "mpio/multipath.hpp"
#include "tools/lab/sim/tapped_link.hpp"
#include "tools/target/target.hpp"
#include "transport/io/sim_scheduler.hpp"

// Hosts and targets on a simulated network, in virtual time.
namespace twinpath::sim {

// For what a simulation asks of the stack, and the stack has no reason to refuse.
template <typename T>
T unwrap(Result<T>&& result) {
    if (!result) {
        throw std::runtime_error(result.error().message);
    }
    if constexpr (!std::is_void_v<T>) {
        return *std::move(result);
    }
}

std::string hca_name(size_t index);

struct SimHca {
    // In the words of parse_link_fault().
    void fault(const std::string& words) const;
    Endpoint portal() const { return {link->address(), srp::kDefaultServicePort}; }

    std::shared_ptr<verbs::Device> device;
    emu::FaultyLink* link = nullptr;
};

struct SimTarget {
    // Starts or restarts the service on all ports, without any LUN. Each start is another
    // instance. Reservations stay with their stores.
    void start(Scheduler& scheduler, events::Sink& events);
    // In the words of parse_target_fault().
    void fault(const std::string& words) const;
    target::TargetStatus status() const { return service->status(); }

    target::TargetOptions options;
    std::map<size_t, target::PortLimits> port_limits;
    std::vector<SimHca> ports;
    std::unique_ptr<target::Target> service;
    uint64_t starts = 0;
};

class MemoryLedger final : public mpio::Ledger {
public:
    std::vector<mpio::OpenNexus> leftovers() override;
    Result<void> record(const mpio::OpenNexus& entry) override;
    void release(const mpio::OpenNexus& entry, const std::set<std::string>& wwids_left) override;

    std::map<srp::Nexus, mpio::OpenNexus> entries;
    bool ignores_release = false;
};

struct SimHost : Pinned {
    explicit SimHost(Scheduler& scheduler) : discovery(scheduler, tree) {}

    // Adds that HCA to the tree, with a portal for each of the ports.
    void plug_in(size_t hca, std::span<const SimHca> ports);

    mpio::Disk& disk(size_t index = 0) const { return *multipath->disks().at(index); }
    // The first path of that HCA.
    mpio::MonitoredPath& path(size_t hca) const;
    size_t active_paths() const;
    size_t live_mappings() const;
    void fault_all(const std::string& words) const;
    void clear_faults() const;

    std::vector<SimHca> hcas;
    verbs::DeviceTree tree;
    initiator::Discovery discovery;
    std::unique_ptr<mpio::Multipath> multipath;
};

// Nothing more leaves the host, and its ledger stays as it is.
void crash(std::unique_ptr<SimHost>& host, MemoryLedger& ledger);

class World : Pinned {
public:
    explicit World(uint64_t seed) : network(scheduler, seed), random(seed) {}

    // At 10.0.SUBNET.NUMBER.
    SimHca make_hca(uint8_t subnet, uint8_t number,
                    std::shared_ptr<emu::Siblings> siblings = nullptr);
    // Siblings, one on each of the first `count` subnets.
    std::vector<SimHca> make_hcas(size_t count, uint8_t number);
    // Its HCAs are not plugged in yet.
    std::unique_ptr<SimHost> make_host(std::vector<SimHca> hcas, const mpio::Options& options,
                                       mpio::Ledger* ledger,
                                       mpio::DiskMemories* memories = nullptr);

    SimScheduler scheduler;
    events::Sink events;
    emu::SimNetwork network;
    Random random;

    // For the HCAs that are made from now on.
    emu::SimLinkOptions link_options{.latency = 100us};
    std::optional<verbs::Psn> first_psn;
    Tap tap;
};

}  // namespace twinpath::sim
