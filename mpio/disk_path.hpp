#pragma once

#include "mpio/health.hpp"

namespace twinpath::mpio {

// One disk as one path reaches it.
struct DiskPath {
    initiator::Path& path() const { return *monitored.path; }

    // Logged in, and its latest scan found this very disk.
    bool reaches_disk() const { return path().is_active() && problem.empty(); }
    bool can_carry_io() const {
        return reaches_disk() && (lun.access == scsi::AccessState::optimized ||
                                  lun.access == scsi::AccessState::non_optimized);
    }

    MonitoredPath& monitored;
    scsi::LunInfo lun;
    std::string problem;
    bool is_quiescing = false;  // for a reset

    uint32_t commands_in_flight = 0;
    uint64_t bytes_in_flight = 0;
    Duration service_time{};  // a moving average of latency over queue depth
    uint64_t last_turn = 0;   // in the selector's count
    Instant last_used;
    int64_t weight_balance = 0;

    uint64_t reads = 0;
    uint64_t writes = 0;
    uint64_t read_bytes = 0;
    uint64_t written_bytes = 0;
};

using DiskPaths = std::vector<std::unique_ptr<DiskPath>>;

}  // namespace twinpath::mpio
