#pragma once

#include <deque>

#include "tools/lab/sim/contest.hpp"
#include "tools/lab/sim/settings.hpp"
#include "tools/lab/sim/world.hpp"

namespace twinpath::sim {

// The hosts and targets that the settings describe, with a workload on each LUN.
class Cluster : Pinned {
public:
    struct Lun {
        Lun(World& world, Judge& judge, const WorkloadOptions& options, Duration latency);

        std::shared_ptr<SimStore> store;
        std::shared_ptr<SimStore> copy;  // that a clone serves
        Workload workload;
        mpio::Disk* disk = nullptr;  // once the present host has found it
    };

    // What the targets say to the next commands, whatever those are.
    struct Interjection {
        target::ScriptedAnswer answer;
        uint64_t commands_left = 0;
        Instant until;
    };

    Cluster(World& world, Judge& judge, const Settings& chosen);

    // Each makes new HCAs if there are none.
    void start_node(size_t node);
    void start_host();
    void start_second_host();
    void crash_node(size_t node);
    void crash_host();
    void crash_second_host();
    void stop_second_host();
    // The hosts and the targets send packets and complete requests on their way.
    void shut_down();

    void plug_in(size_t hca);
    // Adds a LUN that carries no workload, or removes it again.
    void toggle_spare_lun();
    void hurry_workloads();

    // Of all nodes, in order.
    std::vector<SimHca> ports() const;
    bool leads_to_clone(const Endpoint& portal) const;

    const Settings& settings;
    std::deque<Lun> luns;
    std::optional<Contest> contest;
    std::deque<SimTarget> nodes;
    Interjection interjection;
    MemoryLedger ledger;
    std::unique_ptr<SimHost> host;
    std::unique_ptr<SimHost> second_host;
    uint64_t commands_of_earlier_hosts = 0;

private:
    std::optional<target::ScriptedAnswer> on_command(size_t node, const srp::Cdb& cdb);
    std::unique_ptr<SimHost> make_host(uint8_t address, MemoryLedger& its_ledger);
    std::vector<SimHca> ports_for(size_t hca) const;
    void on_disk_added(mpio::Disk& disk);
    void show_clone();

    World& world_;
    Judge& judge_;
    MemoryLedger second_ledger_;
    std::shared_ptr<SimStore> spare_store_;
    bool serves_spare_ = false;
    // A host that finds only the copy rightly takes that for the disk.
    bool hides_clone_ = true;
    Timer show_clone_;
};

}  // namespace twinpath::sim
