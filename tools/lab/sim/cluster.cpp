#include "tools/lab/sim/cluster.hpp"

namespace twinpath::sim {
namespace {

constexpr uint8_t kHostAddress = 1;
constexpr uint8_t kSecondHostAddress = 2;
constexpr uint8_t kTargetAddress = 100;
constexpr uint32_t kSpareLun = 7;
constexpr size_t kSpareLunSize = 8 * kKiB;

bool is_disk_of(const mpio::Disk& disk, const SimStore& store) {
    return disk.wwid().ends_with(store.wwid().to_string());
}

// A scan reads block 0 to try the MTU, and drops what it gets.
bool concerns_data(const srp::Cdb& cdb) {
    switch (scsi::Opcode{cdb[0]}) {
        case scsi::Opcode::read_16:
            return load<Be64>(bytes_of(cdb), 2)->get() != 0;
        case scsi::Opcode::write_16:
        case scsi::Opcode::write_same_16:
        case scsi::Opcode::unmap:
        case scsi::Opcode::synchronize_cache_10:
        case scsi::Opcode::persistent_reserve_out:
            return true;
        default:
            return false;
    }
}

}  // namespace

Cluster::Lun::Lun(World& world, Judge& judge, const WorkloadOptions& options, Duration latency)
    : store(
          std::make_shared<SimStore>(world.scheduler, world.random.next(), options.end(), latency)),
      workload(world.scheduler, world.random, judge, options) {
    workload.watch(*store);
}

Cluster::Cluster(World& world, Judge& judge, const Settings& chosen)
    : settings(chosen),
      world_(world),
      judge_(judge),
      spare_store_(
          std::make_shared<SimStore>(world.scheduler, world.random.next(), kSpareLunSize, 1us)),
      show_clone_(world.scheduler, [this] { show_clone(); }) {
    world.link_options = settings.link;
    world.first_psn = settings.first_psn;
    for (const WorkloadOptions& options : settings.luns) {
        Lun& lun = luns.emplace_back(world, judge, options, settings.store_latency);
        if (settings.topology == Topology::cloned) {
            lun.copy = lun.store->clone(
                world.scheduler, options.end() + settings.clone_extra_blocks * options.block_size);
        }
    }
    if (settings.contest) {
        contest.emplace(world.scheduler, world.random, judge, *settings.contest);
    }
    for (size_t node = 0; node < settings.node_count(); ++node) {
        nodes.push_back({.options = settings.options_of_node(node)});
        nodes.back().options.imitation.script =
            [this, node](uint32_t, uint32_t, const srp::Cdb& cdb) { return on_command(node, cdb); };
    }
    for (size_t port = 0; port < settings.hcas; ++port) {
        auto& limits = nodes[settings.node_of(port)].port_limits;
        limits.emplace(limits.size(), settings.ports[port]);
    }
}

std::optional<target::ScriptedAnswer> Cluster::on_command(size_t node, const srp::Cdb& cdb) {
    if (settings.is_clone(node) && concerns_data(cdb)) {
        judge_.fail(Rule::right_medium,
                    fmt::format("a command with the code {:#04x} reached the copy", cdb[0]));
    }
    if (interjection.commands_left == 0 || world_.scheduler.now() >= interjection.until) {
        return std::nullopt;
    }
    --interjection.commands_left;
    return interjection.answer;
}

void Cluster::start_node(size_t node) {
    SimTarget& target = nodes.at(node);
    const bool needs_hcas = target.ports.empty();
    const auto siblings = std::make_shared<emu::Siblings>();
    for (size_t port = 0; needs_hcas && port < settings.hcas; ++port) {
        if (settings.node_of(port) == node) {
            target.ports.push_back(
                world_.make_hca(static_cast<uint8_t>(port), kTargetAddress, siblings));
        }
    }
    target.start(world_.scheduler, world_.events);
    serves_spare_ &= node != 0;
    for (uint32_t number = 0; number < luns.size(); ++number) {
        const Lun& lun = luns[number];
        unwrap(target.service->add_lun(number, settings.is_clone(node) ? lun.copy : lun.store,
                                       {.block_size = settings.luns[number].block_size}));
    }
    if (contest) {
        unwrap(target.service->add_lun(Contest::kLun, contest->store));
    }
}

void Cluster::crash_node(size_t node) {
    SimTarget& target = nodes.at(node);
    for (const SimHca& port : target.ports) {
        port.fault("cut");
    }
    target.service.reset();
    target.ports.clear();
}

std::unique_ptr<SimHost> Cluster::make_host(uint8_t address, MemoryLedger& its_ledger) {
    mpio::Options options = settings.host;
    // Otherwise the clock has been set back.
    if (world_.random.chance(0.7)) {
        options.session.channel.epoch =
            srp::Epoch{static_cast<uint64_t>(world_.scheduler.now().time_since_epoch() / 1us)};
    }
    return world_.make_host(world_.make_hcas(settings.hcas, address), options, &its_ledger);
}

void Cluster::start_host() {
    host = make_host(kHostAddress, ledger);
    host->multipath->on_disk_added(std::bind_front(&Cluster::on_disk_added, this));
    hides_clone_ = true;
    for (size_t hca = 0; hca < settings.hcas; ++hca) {
        plug_in(hca);
    }
}

void Cluster::start_second_host() {
    second_host = make_host(kSecondHostAddress, second_ledger_);
    second_host->multipath->on_disk_added([this](mpio::Disk& disk) {
        if (is_disk_of(disk, *contest->store)) {
            contest->second.attach(disk, second_host->hcas[0].link->address());
        }
    });
    for (size_t hca = 0; hca < settings.hcas; ++hca) {
        second_host->plug_in(hca, ports_for(hca));
    }
}

void Cluster::crash_host() {
    for (const auto& disk : host->multipath->disks()) {
        commands_of_earlier_hosts += disk->commands_sent();
    }
    show_clone_.cancel();
    if (contest) {
        contest->first.detach();
    }
    crash(host, ledger);
    for (Lun& lun : luns) {
        lun.disk = nullptr;
        lun.workload.detach();
    }
}

void Cluster::crash_second_host() {
    contest->second.detach();
    crash(second_host, second_ledger_);
}

void Cluster::stop_second_host() {
    contest->second.detach();
    second_host.reset();
}

void Cluster::shut_down() {
    if (contest) {
        contest->first.detach();
        stop_second_host();
    }
    if (host) {
        host->multipath->shut_down();
    }
    host.reset();
    for (SimTarget& node : nodes) {
        node.service.reset();
    }
}

std::vector<SimHca> Cluster::ports() const {
    std::vector<SimHca> all;
    for (const SimTarget& node : nodes) {
        all.insert(all.end(), node.ports.begin(), node.ports.end());
    }
    return all;
}

std::vector<SimHca> Cluster::ports_for(size_t hca) const {
    return settings.is_mesh ? ports() : std::vector{ports().at(hca)};
}

bool Cluster::leads_to_clone(const Endpoint& portal) const {
    return settings.topology == Topology::cloned && portal == nodes.back().ports.at(0).portal();
}

void Cluster::plug_in(size_t hca) {
    std::vector<SimHca> shown = ports_for(hca);
    std::erase_if(shown, [this](const SimHca& port) {
        return hides_clone_ && leads_to_clone(port.portal());
    });
    host->plug_in(hca, shown);
}

void Cluster::show_clone() {
    hides_clone_ = false;
    for (size_t hca = 0; hca < settings.hcas; ++hca) {
        const auto node = host->tree.find_hca(hca_name(hca));
        for (const SimHca& port : ports_for(hca)) {
            if (node && leads_to_clone(port.portal())) {
                unwrap(host->discovery.add_portal(node, port.portal()));
            }
        }
    }
}

void Cluster::toggle_spare_lun() {
    target::Target& service = *nodes.front().service;
    if (std::exchange(serves_spare_, false)) {
        return unwrap(service.remove_lun(kSpareLun));
    }
    // The target refuses while commands still hold the LUN that was removed.
    serves_spare_ = static_cast<bool>(service.add_lun(kSpareLun, spare_store_));
}

void Cluster::hurry_workloads() {
    for (Lun& lun : luns) {
        lun.workload.hurry();
    }
}

void Cluster::on_disk_added(mpio::Disk& disk) {
    for (Lun& lun : luns) {
        if (is_disk_of(disk, *lun.store)) {
            lun.disk = &disk;
            lun.workload.attach(disk, host->tree);
        }
    }
    if (contest && is_disk_of(disk, *contest->store)) {
        contest->first.attach(disk, host->hcas[0].link->address());
    }
    if (hides_clone_ && std::ranges::count(luns, nullptr, &Lun::disk) == 0) {
        show_clone_.arm_after(0s);
    }
}

}  // namespace twinpath::sim
