#include "tools/stack/status_json.hpp"

#include <fmt/core.h>

#include "tools/host/status_parts.hpp"
#include "tools/stack/initiator_host.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::stack {
namespace {

using mpio::PathCondition;

host::Json key_json(scsi::ReservationKey key) {
    return key == scsi::ReservationKey{} ? host::Json()
                                         : host::Json(fmt::format("{:#x}", to_underlying(key)));
}

// Each bucket is named by its limit in microseconds. Empty ones are left out.
host::Json latency_json(const mpio::LatencyHistogram& latency) {
    host::Json buckets = host::Json::object();
    for (size_t bucket = 0; bucket < latency.counts.size(); ++bucket) {
        if (latency.counts[bucket] > 0) {
            buckets[std::to_string(mpio::LatencyHistogram::limit_of(bucket).count())] =
                latency.counts[bucket];
        }
    }
    return {{"seconds", in_seconds(latency.total)}, {"buckets", buckets}};
}

// The fields that every path has, with the values of one that has never been up.
host::Json new_path_json(const InitiatorHost& host, const std::string& hca,
                         const Endpoint& portal) {
    const auto node = host.tree().find_hca(hca);  // null for a path that has no route yet
    return {{"id", initiator::path_id(hca, portal)},
            {"hca", hca},
            {"target", portal.to_string()},
            {"ca_guid", node ? to_string(node->device->attributes().ca_guid) : ""},
            {"ioc_guid", ""},
            {"initiator_port_id", node ? host.initiator_id(hca, portal).to_string() : ""},
            {"state", "connecting"},
            {"reason", ""},
            {"state_seconds", 0.0},
            {"reads", 0},
            {"writes", 0},
            {"logins", 0},
            {"failures", 0}};
}

host::Json connection_json(const InitiatorHost& host, const mpio::MonitoredPath& monitored) {
    const initiator::Path& path = *monitored.path;
    host::Json fields = new_path_json(host, path.hca().name, path.portal());
    fields["id"] = path.id();
    fields["initiator_port_id"] = path.login().nexus.initiator.to_string();
    fields["ioc_guid"] = to_string(path.login().nexus.target.guid);
    fields["target_port_id"] = path.login().nexus.target.to_string();
    fields["state"] = name_of(condition_of(monitored));
    fields["reason"] = path.last_error() ? path.last_error()->message : "";

    fields["state_seconds"] = in_seconds(host.now() - monitored.state_since);
    fields["logins"] = path.login_count();
    fields["failures"] = monitored.failures;
    fields["priority"] = monitored.settings.priority;
    fields["weight"] = monitored.settings.weight;
    if (path.is_active()) {
        const verbs::QueuePairStatus queue_pair = path.session().channel().queue_pair_status();
        fields["mtu"] = to_underlying(queue_pair.mtu);
        fields["icrc_check"] = describe(queue_pair.icrc_check);
        fields["retransmitted_packets"] = queue_pair.retransmitted_packets;
        fields["path_timeout_seconds"] =
            in_seconds(host.multipath().health().path_timeout(monitored));
        fields["round_trip_seconds"] = in_seconds(queue_pair.round_trip);
    }
    return fields;
}

host::Json disk_path_json(const InitiatorHost& host, const mpio::Disk& disk,
                          const mpio::DiskPath& path) {
    host::Json fields = connection_json(host, path.monitored);
    const PathCondition condition = condition_of(path, disk, host.now());
    fields["state"] = name_of(condition);
    if (path.path().is_active() && !path.problem.empty()) {
        fields["reason"] = path.problem;
    } else if (condition == PathCondition::standby && path.monitored.is_held_out(host.now())) {
        fields["reason"] = "held out after failing; 'twinpath path reinstate' ends that";
    }
    fields["lun"] = srp::number_of(path.lun.lun).value_or(0);
    fields["listed"] = path.lists_disk;
    fields["access"] = describe(path.lun.access);
    fields["reads"] = path.reads;
    fields["writes"] = path.writes;
    fields["read_bytes"] = path.read_bytes;
    fields["written_bytes"] = path.written_bytes;
    fields["in_flight"] = path.commands_in_flight;
    fields["credit_stalls"] = path.credit_stalls;
    fields["latency"] = latency_json(path.latency);
    return fields;
}

// Paths that have not listed their disks yet. Any disk may turn out to be behind them.
host::Json pending_paths_json(const InitiatorHost& host) {
    host::Json list = host::Json::array();
    for (const initiator::PortalStatus& portal : host.portals()) {
        if (!portal.has_controllers) {
            list.push_back(new_path_json(host, portal.hca, portal.portal));
            list.back()["reason"] = portal.last_error ? portal.last_error->message : "";
        }
    }
    for (const auto& monitored : host.multipath().paths()) {
        if (!monitored->path->is_active() && monitored->path->luns().empty()) {
            list.push_back(connection_json(host, *monitored));
        }
    }
    return list;
}

mpio::DiskState state_of(const mpio::Disk& disk, bool has_pending_paths) {
    return has_pending_paths ? std::max(disk.state(), mpio::DiskState::degraded) : disk.state();
}

host::Json disk_json(const InitiatorHost& host, const mpio::Disk& disk,
                     const host::Json& pending_paths) {
    host::Json paths = pending_paths;
    for (const auto& path : disk.paths()) {
        paths.push_back(disk_path_json(host, disk, *path));
    }
    std::ranges::stable_sort(paths.get_ref<host::Json::array_t&>(), {},
                             [](const host::Json& path) { return path["id"].get<std::string>(); });
    const mpio::Geometry geometry = disk.geometry();
    return {{"wwid", disk.wwid()},
            {"lun", srp::number_of(disk.identity().lun).value_or(0)},
            {"vendor", disk.identity().vendor},
            {"product", disk.identity().product},
            {"size", geometry.size},
            {"block_size", geometry.block_size},
            {"read_only", geometry.read_only},
            {"state", name_of(state_of(disk, !pending_paths.empty()))},
            {"note", disk.note()},
            {"fence", name_of(disk.fence().method())},
            {"policy", name_of(disk.options().policy)},
            {"reservation_key", key_json(disk.reservations().key())},
            {"requests_in_flight", disk.requests_in_flight()},
            {"failed_requests", disk.failed_requests()},
            {"latency", latency_json(disk.latency())},
            {"paths", paths}};
}

host::Json controllers_json(const verbs::DeviceTree& tree) {
    host::Json list = host::Json::array();
    for (const auto& [key, controller] : tree.controllers()) {
        host::Json portals = host::Json::array();
        for (const verbs::ControllerPath& path : controller->paths) {
            portals.push_back(
                {{"target", path.portal.to_string()},
                 {"target_port_id", srp::PortId{path.id_extension, key.ioc_guid}.to_string()}});
        }
        list.push_back({{"hca", controller->unit->hca->name},
                        {"location", controller->location()},
                        {"unit_guid", to_string(controller->unit->guid)},
                        {"ioc_guid", to_string(key.ioc_guid)},
                        {"ca_guid", to_string(key.ca_guid)},
                        {"name", controller->name},
                        {"paths", portals}});
    }
    return list;
}

}  // namespace

host::Slicer status_slices(const InitiatorHost& host, std::optional<uint32_t> expected_mtu) {
    // So that a slice has about this many paths, however many each disk has.
    constexpr size_t kPathsPerSlice = 8;
    const host::Json pending_paths = pending_paths_json(host);
    const size_t paths = std::max<size_t>(host.multipath().paths().size(), 2);
    const auto next_disk = [&host, pending_paths,
                            index = size_t{0}]() mutable -> std::optional<host::Json> {
        const auto& disks = host.multipath().disks();
        if (index >= disks.size()) {
            return std::nullopt;
        }
        return std::make_optional(disk_json(host, *disks[index++], pending_paths));
    };
    host::Json outline{{"role", "initiator"},
                       {"io_backend", host::io_backend_json(host.hcas())},
                       {"events", host::event_counts_json(host.events())},
                       {"disks", nullptr},
                       {"pending_paths", pending_paths},
                       {"controllers", controllers_json(host.tree())},
                       {"hcas", host::hcas_json(host.hcas())}};
    if (expected_mtu) {
        outline["expected_mtu"] = *expected_mtu;
    }
    return host::slices_of(std::move(outline),
                           {{"disks", {std::max<size_t>(kPathsPerSlice / paths, 1), next_disk}}});
}

std::string status_json(const InitiatorHost& host) {
    return host::whole_text(status_slices(host));
}

std::string status_json(const scsi::ReservationStatus& status, scsi::ReservationKey own_key) {
    host::Json keys = host::Json::array();
    std::ranges::transform(status.keys, std::back_inserter(keys), key_json);
    host::Json reservation;
    if (status.reservation) {
        reservation = {{"type", mpio::name_of(status.reservation->type)},
                       {"holder", key_json(status.reservation->holder)}};
    }
    return host::dump({{"generation", status.generation},
                       {"own_key", key_json(own_key)},
                       {"keys", keys},
                       {"reservation", reservation}});
}

}  // namespace twinpath::stack
