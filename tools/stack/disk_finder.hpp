#pragma once

#include "mpio/multipath.hpp"
#include "tools/stack/disk_choice.hpp"
#include "transport/io/event_loop.hpp"

namespace twinpath::stack {

// Waits for the paths of one process, and finds the disk that a user has named. Waiting runs the
// loop, and gives up early if every path is refused.
class DiskFinder : Pinned {
public:
    using Cancelled = std::function<bool()>;

    // All paths, in the order in which they were given.
    using Portals = std::function<std::vector<initiator::PortalStatus>()>;

    DiskFinder(EventLoop& loop, Portals portals, mpio::Multipath& multipath)
        : loop_(loop), portals_(std::move(portals)), multipath_(multipath) {}

    // Until choose_disk() has an answer, and briefly longer for the other paths. It fails as that
    // does, or with Errc::unreachable if no path is up.
    Result<mpio::Disk*> wait_for(const DiskQuery& query, Duration timeout,
                                 const Cancelled& is_cancelled);
    // Until any disk shows, for a caller that only lists them.
    Result<void> wait_for_any(Duration timeout, const Cancelled& is_cancelled);

    // Among the disks that there are. An empty name is the disk that was waited for.
    Result<mpio::Disk*> find(const std::string& name) const;

private:
    struct PathProblem {
        std::string id;
        Error error;
        bool is_under_way = false;  // the target has been heard from, and has not refused
    };

    using Look = std::function<Result<void>(bool has_waited)>;

    Result<void> wait(const Look& look, Duration timeout, const Cancelled& is_cancelled);
    std::vector<PathProblem> path_problems() const;
    std::vector<PathProgress> progress() const;
    Result<void> check_fence_is_in_reach(const mpio::Disk& disk) const;
    void warn_of_unused_settings() const;

    EventLoop& loop_;
    Portals portals_;
    mpio::Multipath& multipath_;
    mpio::Disk* chosen_ = nullptr;
};

}  // namespace twinpath::stack
