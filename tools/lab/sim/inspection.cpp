#include "tools/lab/sim/inspection.hpp"

#include <algorithm>

namespace twinpath::sim {

void check_structure(const Cluster& cluster, Judge& judge) {
    const SimHost& host = *cluster.host;
    const mpio::MonitoredPaths& paths = host.multipath->paths();
    size_t ways = 0;
    for (const auto& [key, controller] : host.tree.controllers()) {
        const verbs::HcaNode& hca = *controller->unit->hca;
        if (key.ca_guid != hca.device->attributes().ca_guid) {
            judge.fail(Rule::one_path_each, controller->location() + " has another HCA's key");
        }
        for (const verbs::ControllerPath& way : controller->paths) {
            const auto count = std::ranges::count_if(paths, [&](const auto& monitored) {
                return &monitored->path->hca() == &hca && monitored->path->portal() == way.portal;
            });
            if (count != cluster.settings.host.channels) {
                judge.fail(Rule::one_path_each, fmt::format("{} has {} paths to {}", hca.name,
                                                            count, way.portal.to_string()));
            }
            ways += cluster.settings.host.channels;
        }
    }
    if (paths.size() != ways || ways > cluster.settings.path_count()) {
        judge.fail(Rule::one_path_each,
                   fmt::format("there are {} paths for {} connections", paths.size(), ways));
    }
    const auto& disks = host.multipath->disks();
    for (const auto& disk : disks) {
        if (std::ranges::count(disks, disk->wwid(), &mpio::Disk::wwid) > 1 ||
            disk->paths().size() > ways) {
            judge.fail(Rule::one_path_each,
                       "disk " + disk->wwid() + " or a path of it is there twice");
        }
    }
}

bool is_whole(const Cluster& cluster) {
    const auto is_well = [&](const auto& path) {
        return path->monitored.answers() &&
               (path->reaches_disk() || cluster.leads_to_clone(path->path().portal()));
    };
    const auto has_all_paths = [&](const mpio::Disk* disk) {
        return disk != nullptr && disk->paths().size() == cluster.settings.path_count() &&
               disk->state() != mpio::DiskState::queueing &&
               disk->state() != mpio::DiskState::failed &&
               std::ranges::all_of(disk->paths(), is_well) && !disk->fence().has_doubt();
    };
    const std::optional<Contest>& contest = cluster.contest;
    return std::ranges::all_of(cluster.luns, has_all_paths, &Cluster::Lun::disk) &&
           (!contest || has_all_paths(contest->first.disk())) &&
           (!cluster.second_host || has_all_paths(contest->second.disk()));
}

uint64_t path_failures(const Cluster& cluster) {
    uint64_t failures = 0;
    for (const auto& monitored : cluster.host->multipath->paths()) {
        failures += monitored->failures;
    }
    return failures;
}

Usages usages_of(const Cluster& cluster) {
    Usages all;
    for (const std::vector<SimHca>& hcas : {cluster.host->hcas, cluster.ports()}) {
        for (const SimHca& hca : hcas) {
            all.push_back(hca.device->usage());
        }
    }
    return all;
}

std::string describe_usage(const verbs::DeviceUsage& usage) {
    return fmt::format("{} contexts, {} PDs, {} CQs, {} QPs, {} regions and {} mappings",
                       usage.contexts, usage.protection_domains, usage.completion_queues,
                       usage.queue_pairs, usage.memory_regions, usage.dma_mappings);
}

std::string find_leak(const Cluster& cluster, const Usages& baseline) {
    for (const auto& monitored : cluster.host->multipath->paths()) {
        const initiator::Path& path = *monitored->path;
        if (!path.is_active() || path.session().outstanding() > 0) {
            return "path " + path.id() + " does not come to rest";
        }
        const srp::InitiatorChannel& channel = path.session().channel();
        if (channel.credits() != channel.login().request_limit) {
            return fmt::format("path {} is left with {} of {} credits", path.id(),
                               channel.credits(), channel.login().request_limit);
        }
    }
    size_t channels = 0;
    for (const SimTarget& node : cluster.nodes) {
        const target::TargetStatus status = node.status();
        channels += status.channels.size();
        if (status.buffer_bytes_in_use > 0 || status.held_logins > 0) {
            return fmt::format("a target is left with {} bytes of buffers and {} logins",
                               status.buffer_bytes_in_use, status.held_logins);
        }
    }
    if (channels != cluster.settings.path_count()) {
        return fmt::format("the targets are left with {} channels", channels);
    }
    const Usages now = usages_of(cluster);
    const auto [changed, before] = std::ranges::mismatch(now, baseline);
    if (changed != now.end()) {
        return fmt::format("an HCA began with {}, and is left with {}", describe_usage(*before),
                           describe_usage(*changed));
    }
    return {};
}

}  // namespace twinpath::sim
