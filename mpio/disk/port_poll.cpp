#include "mpio/disk/port_poll.hpp"

namespace twinpath::mpio {
namespace {

// A port that comes out of a transition says so only in answer to a command.
constexpr Duration kPortPollInterval = 100ms;
constexpr Duration kIdlePortPollInterval = 2s;
// Long enough to have asked every port once, and for a path that only stumbled to be back.
constexpr Duration kWaitBeforeActivating = 2 * kPortPollInterval;

}  // namespace

void PortPoll::ask_later() {
    timer_.arm_by(scheduler_.now() +
                  (roster_.no_path_since() ? kPortPollInterval : kIdlePortPollInterval));
}

void PortPoll::ask_ports() {
    if (const DiskPath* standby = path_to_activate()) {
        standby->path().activate_port_for(roster_.identity().wwid);
    }
    // An idle path has not heard that the disk has grown, if that is why another shows more.
    const bool may_have_grown = std::ranges::any_of(roster_.paths(), [this](const auto& path) {
        return path->lists_disk && path->lun.blocks > roster_.identity().blocks;
    });
    for (const auto& path : roster_.paths()) {
        if (may_have_grown || !path->problem.empty() ||
            path->lun.access != scsi::AccessState::optimized) {
            path->path().rescan();
        }
    }
}

// The standby ports take turns, so that one which refuses does not keep the others from it.
DiskPath* PortPoll::path_to_activate() {
    const std::optional<Instant> since = roster_.no_path_since();
    if (!since || scheduler_.running_time() - *since < kWaitBeforeActivating) {
        return nullptr;
    }
    std::vector<DiskPath*> standby;
    for (const auto& path : roster_.paths()) {
        if (!path->reaches_disk()) {
            continue;
        }
        if (path->is_accessible() || path->lun.access == scsi::AccessState::transitioning) {
            return nullptr;
        }
        if (path->lun.can_be_activated() && path->monitored.answers()) {
            standby.push_back(path.get());
        }
    }
    return standby.empty() ? nullptr : standby[activations_++ % standby.size()];
}

}  // namespace twinpath::mpio
