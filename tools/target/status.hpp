#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transport/io/address.hpp"
#include "transport/scsi/codes.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::target {

struct IoCounters {
    uint64_t reads = 0;
    uint64_t writes = 0;
    uint64_t read_bytes = 0;
    uint64_t written_bytes = 0;
    uint64_t flushes = 0;
    uint64_t errors = 0;  // commands answered with a status other than GOOD
};

struct LunStatus {
    uint32_t number = 0;
    std::string store;
    std::string wwid;
    uint64_t size = 0;
    uint32_t block_size = 0;
    bool read_only = false;
    std::vector<std::string> allowed;
    std::vector<scsi::AccessState> access_states;  // by port
    size_t registrations = 0;
    std::optional<scsi::ReservationType> reservation;
    IoCounters io;
    uint64_t resets = 0;
};

struct PortStatus {
    Endpoint endpoint;
    verbs::Guid ca_guid{};
    bool is_active = false;
    bool answers_discovery = false;
};

struct ChannelStatus {
    uint32_t port = 0;
    IpAddress peer;
    srp::Nexus nexus;
    std::optional<srp::Epoch> epoch;
    // If false the connection has gone, and some of its tasks have not ended yet.
    bool is_open = false;
    bool immediate_data = false;
    uint32_t request_limit = 0;
    uint32_t queue_depth = 0;
    uint32_t deepest_queue = 0;
    uint64_t commands = 0;
    IoCounters io;
};

struct TargetCounters {
    uint64_t logins = 0;  // that opened a channel
    uint64_t fences = 0;  // logins that only fenced
    uint64_t rejected_logins = 0;
    uint64_t stale_logins = 0;     // rejected for their epoch
    uint64_t protocol_errors = 0;  // channels closed for garbage or overspent credits
    uint64_t dead_channels = 0;    // closed for making no progress
    uint64_t aborted_tasks = 0;    // by task management, preemption or a fence
    uint64_t buffer_waits = 0;
    uint64_t lost_writes = 0;
};

struct TargetStatus {
    srp::PortId port_id;
    std::vector<PortStatus> ports;
    std::vector<LunStatus> luns;
    std::vector<ChannelStatus> channels;
    TargetCounters counters;
    uint32_t deepest_queue = 0;  // the most commands ever in progress at once, over all channels
    size_t buffer_bytes_in_use = 0;
    size_t held_logins = 0;
    size_t held_writes = 0;
    std::vector<std::string> faults;
};

}  // namespace twinpath::target
