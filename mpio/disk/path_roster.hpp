#pragma once

#include "mpio/disk/block_device.hpp"
#include "mpio/disk/membership.hpp"
#include "mpio/health/condition.hpp"

namespace twinpath::mpio {

// The paths that list one disk, which of them are admitted, and the state that this leaves it in.
class PathRoster : Pinned {
public:
    struct Handlers {
        // The path has logged in or found the disk again, so its target may have restarted.
        std::function<void(DiskPath&)> on_arrival;
        // After each scan that admits the path.
        std::function<void(DiskPath&)> on_admitted;
        std::function<void(const DiskPath&)> on_leaving;
        std::function<void()> on_changed;
    };

    PathRoster(Scheduler& scheduler, events::Sink& events, const Options& options, std::string name,
               const scsi::LunInfo& lun, Handlers handlers);

    const std::string& disk_name() const { return name_; }
    const Membership& membership() const { return membership_; }
    const scsi::LunInfo& identity() const { return membership_.identity(); }
    const DiskPaths& paths() const { return paths_; }
    // Null if that path has never listed the disk.
    DiskPath* find(const MonitoredPath& monitored) const;

    DiskState state() const;
    // In Scheduler::running_time(), as are the deadlines of requests.
    std::optional<Instant> no_path_since() const { return no_path_since_; }
    bool is_shut_down() const { return is_shut_down_; }
    // Whether a request has waited for as long as it may.
    bool is_overdue(const Request& request) const;

    void take_scan(MonitoredPath& monitored);
    void remove(const MonitoredPath& monitored);
    // Call when anything has changed that decides whether a path can carry I/O.
    void refresh();
    void shut_down() { is_shut_down_ = true; }

private:
    void review(DiskPath& path);
    bool has_working_path() const;

    Scheduler& scheduler_;
    events::Sink& events_;
    const Options& options_;
    std::string name_;
    Handlers handlers_;
    Membership membership_;
    DiskPaths paths_;
    std::optional<Instant> no_path_since_;
    bool has_told_of_no_path_ = false;
    bool is_shut_down_ = false;
};

}  // namespace twinpath::mpio
