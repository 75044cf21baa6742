#pragma once

#include "mpio/disk/latency_histogram.hpp"
#include "mpio/health/monitored_path.hpp"

namespace twinpath::mpio {

// One disk as one path reaches it.
struct DiskPath {
    initiator::Path& path() const { return *monitored.path; }

    // Logged in, and its latest scan showed that it leads to this very disk.
    bool reaches_disk() const { return path().is_active() && problem.empty(); }
    bool is_accessible() const {
        return lun.access == scsi::AccessState::optimized ||
               lun.access == scsi::AccessState::non_optimized;
    }
    bool can_carry_io() const { return reaches_disk() && is_accessible() && !registration.bars_io; }

    // Disks share a path's tags. One stops at twice what is left, so slow ones never take all.
    bool has_room() const {
        const size_t room = is_quiescing || is_being_asked ? 0 : path().room_for(lun.lun);
        return room > 0 && (path().luns().size() == 1 || commands_in_flight < 2 * room);
    }

    // Of this host's reservation key; see Registrar.
    struct Registration {
        srp::Epoch epoch{};  // of the login that this describes
        bool is_stale = false;
        bool bars_io = false;
        bool is_unverified = false;  // a copy of the key may have crossed with a preemption
        Instant next_attempt;
    };

    MonitoredPath& monitored;
    scsi::LunInfo lun;
    bool lists_disk = false;  // whether or not it has been admitted
    std::string problem;
    std::optional<Instant> excluded_since;     // by Membership, in this login
    std::optional<srp::Epoch> admitted_epoch;  // of the latest login that reached the disk
    // From then on this path's session would have noticed a loss of the target's cache.
    Instant witness_since;
    bool is_in_ledger = false;
    bool is_quiescing = false;  // for a reset
    Registration registration;
    // A preemption before this would have been reported through this path by now.
    Instant informed_until;
    bool is_being_asked = false;  // for such news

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
    uint64_t credit_stalls = 0;  // times that I/O had to wait while this path had no credit
    LatencyHistogram latency;
};

using DiskPaths = std::vector<std::unique_ptr<DiskPath>>;

}  // namespace twinpath::mpio
