#include "tools/host/status_parts.hpp"
#include "tools/target/host/target_host.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::target {
namespace {

host::Json lun_json(const LunStatus& lun) {
    host::Json access = host::Json::array();
    for (const scsi::AccessState state : lun.access_states) {
        access.push_back(describe(state));
    }
    return {{"lun", lun.number},
            {"store", lun.store},
            {"wwid", "3" + lun.wwid},  // with the designator's type, as initiators show it
            {"size", lun.size},
            {"block_size", lun.block_size},
            {"read_only", lun.read_only},
            {"allow", lun.allowed},
            {"access", access},
            {"registrations", lun.registrations},
            {"reserved", lun.reservation.has_value()},
            {"reads", lun.io.reads},
            {"writes", lun.io.writes},
            {"read_bytes", lun.io.read_bytes},
            {"written_bytes", lun.io.written_bytes},
            {"flushes", lun.io.flushes},
            {"errors", lun.io.errors},
            {"resets", lun.resets}};
}

host::Json channel_json(const ChannelStatus& channel) {
    return {{"port", channel.port},
            {"peer", channel.peer.to_string()},
            {"initiator_port_id", channel.nexus.initiator.to_string()},
            {"state", channel.is_open ? "open" : "draining"},
            {"commands", channel.commands},
            {"in_flight", channel.queue_depth},
            {"deepest_queue", channel.deepest_queue}};
}

}  // namespace

std::string status_json(const TargetHost& host) {
    const TargetStatus status = host.target().status();
    host::Json luns = host::Json::array();
    std::ranges::transform(status.luns, std::back_inserter(luns), lun_json);
    host::Json channels = host::Json::array();
    std::ranges::transform(status.channels, std::back_inserter(channels), channel_json);
    const TargetCounters& counters = status.counters;
    return host::dump({{"role", "target"},
                       {"events", host::event_counts_json(host.events())},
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
                       {"hcas", host::hcas_json(host.hcas())}});
}

}  // namespace twinpath::target
