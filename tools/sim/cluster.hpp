#pragma once

#include <deque>

#include "tools/sim/settings.hpp"
#include "tools/sim/world.hpp"

namespace twinpath::sim {

// One host and one target, as the settings describe them, with a workload on each LUN.
class Cluster : Pinned {
public:
    struct Lun {
        Lun(World& world, Judge& judge, const WorkloadOptions& options, Duration latency);

        std::shared_ptr<SimStore> store;
        Workload workload;
        mpio::Disk* disk = nullptr;  // once the present host has found it
    };

    Cluster(World& world, Judge& judge, const Settings& chosen);

    // Each makes new HCAs if there are none.
    void start_target();
    void start_host();
    void crash_target();
    void crash_host();
    void plug_in(size_t hca);
    // Adds a LUN that carries no workload, or removes it again.
    void toggle_spare_lun();

    void hurry_workloads();

    const Settings& settings;
    std::deque<Lun> luns;
    SimTarget target;
    MemoryLedger ledger;
    std::unique_ptr<SimHost> host;
    uint64_t commands_of_earlier_hosts = 0;

private:
    void on_disk_added(mpio::Disk& disk);

    World& world_;
    std::shared_ptr<SimStore> spare_store_;
    bool serves_spare_ = false;
};

}  // namespace twinpath::sim
