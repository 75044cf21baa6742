#pragma once

#include "tools/target/scsi/device_server.hpp"
#include "tools/target/srp/buffer_pool.hpp"
#include "transport/io/events.hpp"

namespace twinpath::target {

// What all channels share.
struct Services {
    Scheduler& scheduler;
    events::Sink& events;
    const TargetOptions& options;
    DeviceServer& server;
    BufferPool& buffers;
    TargetCounters counters;
    uint32_t queue_depth = 0;
    uint32_t deepest_queue = 0;
};

}  // namespace twinpath::target
