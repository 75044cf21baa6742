#pragma once

#include "mpio/multipath.hpp"
#include "tools/stack/disk_choice.hpp"
#include "transport/io/event_loop.hpp"

namespace twinpath::stack {

// Finds the disk that a user has named, as the paths of one process come up. It gives up early if
// every path is refused.
class DiskFinder : Pinned {
public:
    using Cancelled = std::function<bool()>;

    // All paths, in the order in which they were given.
    using Portals = std::function<std::vector<initiator::PortalStatus>()>;

    DiskFinder(EventLoop& loop, Portals portals, mpio::Multipath& multipath)
        : loop_(loop), portals_(std::move(portals)), multipath_(multipath) {}

    // To be polled. Empty until choose_disk() has an answer, and briefly longer for the other
    // paths. It fails as that does, or with Errc::unreachable if no path is up.
    std::optional<Result<mpio::Disk*>> look_for(const DiskQuery& query, Duration waited,
                                                Duration timeout);
    // Whether a search that has failed could now end otherwise.
    bool shows(const DiskQuery& query) const;
    void set_default(mpio::Disk& disk) { chosen_ = &disk; }

    // These two run the loop. This one makes the disk the default.
    Result<mpio::Disk*> wait_for(const DiskQuery& query, Duration timeout,
                                 const Cancelled& is_cancelled);
    // Until any disk shows, for a caller that only lists them.
    Result<void> wait_for_any(Duration timeout, const Cancelled& is_cancelled);

    // Among the disks that there are. An empty name is the default disk.
    Result<mpio::Disk*> find(const std::string& name) const;

private:
    struct PathProblem {
        std::string id;
        Error error;
        bool is_under_way = false;  // the target has been heard from, and has not refused
    };

    using Look = std::function<Result<void>(bool has_waited)>;

    Look look_into(const DiskQuery& query, DiskChoice& choice) const;
    bool is_decided(const Look& look, Duration waited) const;
    Result<void> conclude(const Look& look, bool has_waited);
    Result<void> wait(const Look& look, Duration timeout, const Cancelled& is_cancelled);
    Result<mpio::Disk*> disk_of(const DiskChoice& choice);
    void warn_once(const std::string& message);
    std::vector<PathProblem> path_problems() const;
    std::vector<PathProgress> progress() const;
    Result<void> check_fence_is_in_reach(const mpio::Disk& disk);
    void warn_of_unused_settings();

    EventLoop& loop_;
    Portals portals_;
    mpio::Multipath& multipath_;
    mpio::Disk* chosen_ = nullptr;
    std::set<std::string> warnings_given_;
};

}  // namespace twinpath::stack
