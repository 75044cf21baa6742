#pragma once

#include <string_view>

#include "transport/io/time.hpp"

namespace twinpath::mpio {

// The states of paths and disks, as a user sees them. Both run from the best to the worst.

class Disk;
struct DiskPath;
struct MonitoredPath;

enum class DiskState { healthy, degraded, queueing, failed };
// A path that exists is never `removed`.
enum class PathCondition { active, standby, suspect, connecting, disabled, failed, removed };

std::string_view name_of(DiskState state);
std::string_view name_of(PathCondition condition);

PathCondition condition_of(const MonitoredPath& monitored);
// For one disk a path may also be in reserve, or have failed although it is logged in.
PathCondition condition_of(const DiskPath& path, const Disk& disk, Instant now);

}  // namespace twinpath::mpio
