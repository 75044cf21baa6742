#pragma once

#include "mpio/disk/disk_path.hpp"

namespace twinpath::mpio {

// Picks the path for each command: by policy, among the paths of the best standing.
class Selector {
public:
    // Null if those paths are full, or there is none.
    DiskPath* choose(const DiskPaths& paths, Policy policy, Instant now);

    // Whether others stand better, so that this one is kept in reserve.
    static bool is_reserve(const DiskPath& path, const DiskPaths& paths, Instant now);

    // `depth` counts the commands in flight when this one was sent, itself included.
    static void note_latency(DiskPath& path, Duration latency, uint32_t depth);

private:
    int64_t cost_of(const DiskPath& path, Policy policy, Instant now) const;

    uint64_t turn_ = 0;
};

}  // namespace twinpath::mpio
