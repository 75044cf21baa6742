#include "tools/host/status_json.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "initiator/scsi/sense.hpp"
#include "tools/host/initiator_host.hpp"
#include "tools/host/target_host.hpp"

namespace twinpath::host {
namespace {

using Json = nlohmann::ordered_json;
using initiator::PathState;

std::string dump(const Json& status) {
    return status.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

double in_seconds(Duration duration) {
    return std::chrono::duration<double>(duration).count();
}

Json key_json(scsi::ReservationKey key) {
    return key == scsi::ReservationKey{} ? Json() : Json(fmt::format("{:#x}", to_underlying(key)));
}

Json hca_json(const HcaSet::Hca& hca) {
    const verbs::DeviceAttributes& device = hca.device->attributes();
    const verbs::PortAttributes port = hca.device->query_port();
    const verbs::DeviceUsage usage = hca.device->usage();
    Json counters = Json::object();
    for (const verbs::Counter& counter : hca.device->counters()) {
        counters[counter.name] = counter.value;
    }
    Json gids = Json::array();
    for (uint32_t index = 0; index < port.gid_count; ++index) {
        if (const Result<IpAddress> gid = hca.device->query_gid(index)) {
            gids.push_back((gid->is_v4() ? "::ffff:" : "") + gid->to_string());
        }
    }
    return {{"name", hca.name},
            {"address", hca.address.to_string()},
            {"ca_guid", to_string(device.ca_guid)},
            {"provider", device.provider},
            {"model", device.model},
            {"pci_id", hca.pci_id},
{"firmware_version", device.firmware_version},
            {"port_state", port.state == verbs::PortState::active ? "active" : "down"},
            {"link_layer", "Ethernet (RoCEv2)"},
            {"max_mtu", to_underlying(port.max_mtu)},
            {"active_mtu", to_underlying(port.active_mtu)},
            {"gids", gids},
            {"dma_mappings", usage.dma_mappings},
            {"dma_faults", hca.device->dma_faults()},
            {"faults", hca.link != nullptr ? Json(hca.link->active_faults()) : Json::array()},
            {"limits",
             {{"queue_pairs", device.max_queue_pairs},
              {"queue_depth", device.max_queue_depth},
              {"segments", device.max_segments},
              {"inline_bytes", device.max_inline_bytes},
              {"completions", device.max_completions},
              {"memory_regions", device.max_regions},
              {"reads_in_flight", device.max_initiator_depth},
              {"message_size", port.max_message_size}}},
            {"objects",
             {{"contexts", usage.contexts},
              {"protection_domains", usage.protection_domains},
              {"completion_queues", usage.completion_queues},
              {"queue_pairs", usage.queue_pairs},
              {"memory_regions", usage.memory_regions}}},
            {"counters", counters}};
}

Json hcas_json(const HcaSet& hcas) {
    Json list = Json::array();
    for (const HcaSet::Hca& hca : hcas.all()) {
        list.push_back(hca_json(hca));
    }
    return list;
}

// The fields that every path has, with the values of one that has never been up.
Json new_path_json(const InitiatorHost& host, const std::string& hca, const Endpoint& portal) {
    const verbs::Guid ca_guid = host.tree().find_hca(hca)->device->attributes().ca_guid;
    return {{"id", initiator::path_id(hca, portal)},
            {"hca", hca},
            {"target", portal.to_string()},
            {"ca_guid", to_string(ca_guid)},
            {"ioc_guid", ""},
            {"initiator_port_id", host.initiator_id(hca, portal).to_string()},
            {"state", "connecting"},
            {"reason", ""},
            {"state_seconds", 0.0},
            {"reads", 0},
            {"writes", 0},
            {"logins", 0},
            {"failures", 0}};
}

const char* state_name(const mpio::MonitoredPath& monitored) {
    if (monitored.path->is_active()) {
        return monitored.silence ? "suspect" : "active";
    }
    if (monitored.path->state() == PathState::disabled) {
        return "disabled";
    }
    return monitored.failures > 0 ? "failed" : "connecting";
}

Json connection_json(const InitiatorHost& host, const mpio::MonitoredPath& monitored) {
    const initiator::Path& path = *monitored.path;
    Json fields = new_path_json(host, path.hca().name, path.portal());
    fields["ioc_guid"] = to_string(path.login().nexus.target.guid);
    fields["target_port_id"] = path.login().nexus.target.to_string();
    fields["state"] = state_name(monitored);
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
        fields["path_timeout_seconds"] = in_seconds(host.multipath().health().path_timeout(path));
    }
    return fields;
}

Json disk_path_json(const InitiatorHost& host, const mpio::Disk& disk, const mpio::DiskPath& path) {
    Json fields = connection_json(host, path.monitored);
    if (path.path().is_active() && !path.problem.empty()) {
        fields["state"] = "failed";
        fields["reason"] = path.problem;
    } else if (path.monitored.answers() &&
               mpio::Selector::is_reserve(path, disk.paths(), host.now())) {
        fields["state"] = "standby";
        if (path.monitored.is_held_out(host.now())) {
            fields["reason"] = "held out after failing; 'twinpath path reinstate' ends that";
        }
    }
    fields["lun"] = srp::number_of(path.lun.lun).value_or(0);
    fields["access"] = describe(path.lun.access);
    fields["reads"] = path.reads;
    fields["writes"] = path.writes;
    fields["read_bytes"] = path.read_bytes;
    fields["written_bytes"] = path.written_bytes;
    fields["in_flight"] = path.commands_in_flight;
    return fields;
}

// Paths that have not listed their disks yet. Any disk may turn out to be behind them.
Json pending_paths_json(const InitiatorHost& host) {
    Json list = Json::array();
    for (const initiator::PortalStatus& portal : host.discovery().portals()) {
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

const char* state_name(mpio::DiskState state, bool has_pending_paths) {
    switch (state) {
        case mpio::DiskState::healthy:
            return has_pending_paths ? "degraded" : "healthy";
        case mpio::DiskState::degraded:
            return "degraded";
        case mpio::DiskState::queueing:
            return "queueing";
        case mpio::DiskState::failed:
            break;
    }
    return "failed";
}

Json disk_json(const InitiatorHost& host, const mpio::Disk& disk, const Json& pending_paths) {
    Json paths = pending_paths;
    for (const auto& path : disk.paths()) {
        paths.push_back(disk_path_json(host, disk, *path));
    }
    std::ranges::stable_sort(paths.get_ref<Json::array_t&>(), {},
                             [](const Json& path) { return path["id"].get<std::string>(); });
    const mpio::Geometry geometry = disk.geometry();
    return {{"wwid", disk.wwid()},
            {"lun", srp::number_of(disk.identity().lun).value_or(0)},
            {"vendor", disk.identity().vendor},
            {"product", disk.identity().product},
            {"size", geometry.size},
            {"block_size", geometry.block_size},
            {"read_only", geometry.read_only},
            {"state", state_name(disk.state(), !pending_paths.empty())},
            {"note", disk.note()},
            {"fence", name_of(disk.fence().method())},
            {"policy", name_of(host.multipath().options().policy)},
            {"reservation_key", key_json(disk.reservations().key())},
{"requests_in_flight", disk.requests_in_flight()},
            {"paths", paths}};
}

Json controllers_json(const verbs::DeviceTree& tree) {
    Json list = Json::array();
    for (const auto& [key, controller] : tree.controllers()) {
        Json portals = Json::array();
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

Json lun_json(const target::LunStatus& lun) {
    Json access = Json::array();
    for (const scsi::AccessState state : lun.access_states) {
        access.push_back(describe(state));
    }
    return {{"lun", lun.number},
            {"store", lun.store},
            {"wwid", "3" + lun.wwid},  // with the designator's type, as initiators show it
            {"size", lun.size},
            {"block_size", lun.block_size},
            {"read_only", lun.read_only},
            {"access", access},
            {"registrations", lun.registrations},
            {"reserved", lun.reservation.has_value()},
            {"reads", lun.io.reads},
            {"writes", lun.io.writes},
            {"flushes", lun.io.flushes},
            {"errors", lun.io.errors},
            {"resets", lun.resets}};
}

Json channel_json(const target::ChannelStatus& channel) {
    return {{"port", channel.port},
            {"peer", channel.peer.to_string()},
            {"initiator_port_id", channel.nexus.initiator.to_string()},
            {"state", channel.is_open ? "open" : "draining"},
            {"commands", channel.commands},
            {"in_flight", channel.queue_depth},
            {"deepest_queue", channel.deepest_queue}};
}

}  // namespace

std::string status_json(const InitiatorHost& host) {
    const Json pending_paths = pending_paths_json(host);
    Json disks = Json::array();
    for (const auto& disk : host.multipath().disks()) {
        disks.push_back(disk_json(host, *disk, pending_paths));
    }
    return dump({{"role", "initiator"},
                 {"disks", disks},
                 {"pending_paths", pending_paths},
                 {"controllers", controllers_json(host.tree())},
                 {"hcas", hcas_json(host.hcas())}});
}

std::string status_json(const TargetHost& host) {
    const target::TargetStatus status = host.target().status();
    Json luns = Json::array();
    std::ranges::transform(status.luns, std::back_inserter(luns), lun_json);
    Json channels = Json::array();
    std::ranges::transform(status.channels, std::back_inserter(channels), channel_json);
    const target::TargetCounters& counters = status.counters;
    return dump({{"role", "target"},
                 {"target_port_id", status.port_id.to_string()},
                 {"luns", luns},
                 {"channels", channels},
                 {"deepest_queue", status.deepest_queue},
                 {"held_writes", status.held_writes},
                 {"faults", status.faults},
                 {"counters",
                  {{"logins", counters.logins},
                   {"fences", counters.fences},
                   {"rejected_logins", counters.rejected_logins},
                   {"stale_logins", counters.stale_logins},
                   {"protocol_errors", counters.protocol_errors},
                   {"dead_channels", counters.dead_channels},
                   {"aborted_tasks", counters.aborted_tasks},
                   {"buffer_waits", counters.buffer_waits},
                   {"lost_writes", counters.lost_writes}}},
                 {"hcas", hcas_json(host.hcas())}});
}

std::string status_json(const scsi::ReservationStatus& status, scsi::ReservationKey own_key) {
    Json keys = Json::array();
    std::ranges::transform(status.keys, std::back_inserter(keys), key_json);
    Json reservation;
    if (status.reservation) {
        reservation = {{"type", mpio::name_of(status.reservation->type)},
                       {"holder", key_json(status.reservation->holder)}};
    }
    return dump({{"generation", status.generation}, {"own_key", key_json(own_key)}, {"keys", keys}, {"reservation", reservation}});
}

std::string status_json(const HcaSet& hcas) {
    return dump({{"hcas", hcas_json(hcas)}});
}

}  // namespace twinpath::host
