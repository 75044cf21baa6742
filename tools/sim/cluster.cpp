#include "tools/sim/cluster.hpp"

namespace twinpath::sim {
namespace {

constexpr uint8_t kHostAddress = 1;
constexpr uint8_t kTargetAddress = 100;
constexpr uint32_t kSpareLun = 7;
constexpr size_t kSpareLunSize = 8 * kKiB;

}  // namespace

Cluster::Lun::Lun(World& world, Judge& judge, const WorkloadOptions& options, Duration latency)
    : store(
          std::make_shared<SimStore>(world.scheduler, world.random.next(), options.end(), latency)),
      workload(world.scheduler, world.random, judge, options) {
    workload.watch(*store);
}

Cluster::Cluster(World& world, Judge& judge, const Settings& chosen)
    : settings(chosen),
      target{.options = chosen.target},
      world_(world),
      spare_store_(
          std::make_shared<SimStore>(world.scheduler, world.random.next(), kSpareLunSize, 1us)) {
    world.link_options = settings.link;
    world.first_psn = settings.first_psn;
    for (const WorkloadOptions& options : settings.luns) {
        luns.emplace_back(world, judge, options, settings.store_latency);
    }
    for (size_t port = 0; port < settings.ports.size(); ++port) {
        target.port_limits[port] = settings.ports[port];
    }
}

void Cluster::start_target() {
    if (target.ports.empty()) {
        target.ports = world_.make_hcas(settings.hcas, kTargetAddress);
    }
    target.start(world_.scheduler);
    serves_spare_ = false;
    for (uint32_t number = 0; number < luns.size(); ++number) {
        unwrap(target.service->add_lun(number, luns[number].store,
                                       {.block_size = settings.luns[number].block_size}));
    }
}

void Cluster::crash_target() {
    for (const SimHca& port : target.ports) {
        port.fault("cut");
    }
    target.service.reset();
    target.ports.clear();
}

void Cluster::start_host() {
    mpio::Options options = settings.host;
    // Otherwise the clock has been set back.
    if (world_.random.chance(0.7)) {
        options.session.channel.epoch =
            srp::Epoch{static_cast<uint64_t>(world_.scheduler.now().time_since_epoch() / 1us)};
    }
    host = world_.make_host(world_.make_hcas(settings.hcas, kHostAddress), options, &ledger);
    host->multipath->on_disk_added(std::bind_front(&Cluster::on_disk_added, this));
    for (size_t hca = 0; hca < settings.hcas; ++hca) {
        plug_in(hca);
    }
}

void Cluster::crash_host() {
    for (const auto& disk : host->multipath->disks()) {
        commands_of_earlier_hosts += disk->commands_sent();
    }
    crash(host, ledger);
    for (Lun& lun : luns) {
        lun.disk = nullptr;
        lun.workload.detach();
    }
}

void Cluster::plug_in(size_t hca) {
    const std::span<const SimHca> ports = target.ports;
    host->plug_in(hca, settings.is_mesh ? ports : ports.subspan(hca, 1));
}

void Cluster::toggle_spare_lun() {
    if (std::exchange(serves_spare_, false)) {
        return unwrap(target.service->remove_lun(kSpareLun));
    }
    // The target refuses while commands still hold the LUN that was removed.
    serves_spare_ = static_cast<bool>(target.service->add_lun(kSpareLun, spare_store_));
}

void Cluster::hurry_workloads() {
    for (Lun& lun : luns) {
        lun.workload.hurry();
    }
}

void Cluster::on_disk_added(mpio::Disk& disk) {
    for (Lun& lun : luns) {
        if (disk.wwid().ends_with(lun.store->wwid().to_string())) {
            lun.disk = &disk;
            lun.workload.attach(disk, host->tree);
        }
    }
}

}  // namespace twinpath::sim
