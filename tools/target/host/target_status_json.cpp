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

host::Slicer status_slices(const TargetHost& host) {
    constexpr size_t kRowsPerSlice = 16;
    const TargetStatus status = host.target().status_without_luns();
    const auto next_lun = [&host, number = uint32_t{0}]() mutable -> std::optional<host::Json> {
        const std::optional<LunStatus> lun = host.target().status_of_lun_from(number);
        if (!lun) {
            return std::nullopt;
        }
        number = lun->number + 1;
        return std::make_optional(lun_json(*lun));
    };
    const auto next_channel = [channels = status.channels,
                               index = size_t{0}]() mutable -> std::optional<host::Json> {
        return index < channels.size() ? std::make_optional(channel_json(channels[index++]))
                                       : std::nullopt;
    };
    const TargetCounters& counters = status.counters;
    return host::slices_of(
        {{"role", "target"},
         {"io_backend", host::io_backend_json(host.hcas())},
         {"events", host::event_counts_json(host.events())},
         {"target_port_id", status.port_id.to_string()},
         {"luns", nullptr},
         {"channels", nullptr},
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
         {"hcas", host::hcas_json(host.hcas())}},
        {{"luns", {kRowsPerSlice, next_lun}}, {"channels", {kRowsPerSlice, next_channel}}});
}

}  // namespace twinpath::target
