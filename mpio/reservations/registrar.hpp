#pragma once

#include "mpio/reservations/reservation_port.hpp"
#include "transport/io/events.hpp"

namespace twinpath::mpio {

constexpr scsi::ReservationKey kNoKey{};

// Keeps the registration of each path in step with this host's key. A key is copied to a path only
// while the disk still lists it, so a host that has been preempted does not come back by itself.
class Registrar : Pinned {
public:
    // All that a successor needs. To it, each path is one that has logged in again.
    struct Record {
        scsi::ReservationKey key{};
        bool is_in_use = false;  // until then no path is touched
        bool has_lost_key = false;
    };

    // `on_settled` is called when a path has been dealt with, whether or not that worked.
    Registrar(Scheduler& scheduler, events::Sink& events, const DiskPaths& paths,
              ReservationPort& port, Record& record, std::function<void()> on_settled);

    scsi::ReservationKey key() const { return record_.key; }
    // Whether the key vanished from the disk without our asking.
    bool has_lost_key() const { return record_.has_lost_key; }

    // Has all paths brought in step with this key, which the disk must list already unless it is 0.
    void adopt(scsi::ReservationKey key);
    void note_scan(DiskPath& path) const;
    void recheck(DiskPath& path) const;
    // Keeps I/O from the paths that are not known to have the key, until they have been settled.
    void bar_stale_paths() const;

    bool is_due(const DiskPath& path) const;
    // The port must be idle.
    void settle(DiskPath& path);

private:
    void mark_paths_stale() const;
    void unregister(DiskPath& path);
    void confirm(DiskPath& path);
    void copy_key(DiskPath& path);
    void verify(DiskPath& path);
    void read_count(DiskPath& path, std::function<void(size_t registrations)> on_count);
    void lose_key(DiskPath& path);
    void finish(DiskPath& path, bool is_in_step);

    Scheduler& scheduler_;
    events::Sink& events_;
    const DiskPaths& paths_;
    ReservationPort& port_;
    std::function<void()> on_settled_;
    Record& record_;
};

}  // namespace twinpath::mpio
