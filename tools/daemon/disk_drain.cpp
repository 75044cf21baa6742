#include "tools/daemon/disk_drain.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"

namespace twinpath::daemon {

DiskDrain::DiskDrain(Scheduler& scheduler, mpio::Disk& disk) : scheduler_(scheduler), disk_(disk) {
    operation = mpio::Operation::flush;
    loss_cursor = &cursor_;
    restart_clocks();
}

bool DiskDrain::has_path() const {
    const mpio::DiskState state = disk_.state();
    // A path that has just logged in carries I/O as soon as its registration has been checked.
    return (state != mpio::DiskState::queueing && state != mpio::DiskState::failed) ||
           std::ranges::any_of(disk_.paths(), [](const auto& path) {
               return path->reaches_disk() && path->monitored.answers() &&
                      path->registration.bars_io;
           });
}

Result<void> DiskDrain::refuse_without_path(bool may_hold_unwritten_data) const {
    const bool has_io = disk_.requests_in_flight() > 0;
    if (!has_path() && (has_io || may_hold_unwritten_data)) {
        return Error{Errc::in_use,
                     fmt::format("disk {} {} waiting for a path; restore one, or use --force to "
                                 "discard what is unwritten",
                                 disk_.wwid(), has_io ? "has I/O" : "may have cached data")};
    }
    return {};
}

void DiskDrain::restart_clocks() {
    last_progress_ = last_path_ = scheduler_.now();
}

std::optional<std::string> DiskDrain::stall(const Patience& patience) {
    const Instant now = scheduler_.now();
    const uint64_t writes = writes_completed();
    if (std::exchange(writes_seen_, writes) != writes) {
        restart_clocks();
    }
    if (has_path() || disk_.requests_in_flight() == 0) {
        last_path_ = now;
    } else if (now - last_path_ >= patience.without_path) {
        return fmt::format("disk {} has I/O waiting for a path", disk_.wwid());
    }
    if (now - last_progress_ >= patience.with_path) {
        return fmt::format("disk {} has completed no write or flush for {}", disk_.wwid(),
                           format_duration(patience.with_path));
    }
    return std::nullopt;
}

void DiskDrain::start_flush(bool user_knows_of_loss) {
    assert(!is_flushing());
    flush_status_.reset();
    cursor_ = {.losses_known = disk_.cache_losses().count, .is_sticky = !user_knows_of_loss};
    disk_.submit(*this);
}

Result<void> DiskDrain::flush_outcome() const {
    const mpio::IoStatus status = flush_status_.value_or(mpio::IoStatus::no_path);
    // A loss that came to light meanwhile is reported as that, and leaves nothing to flush.
    const bool found_loss =
        status == mpio::IoStatus::device_error && cursor_.losses_known < disk_.cache_losses().count;
    if (status == mpio::IoStatus::ok || found_loss) {
        return {};
    }
    if (status == mpio::IoStatus::reservation_conflict) {
        return Error{Errc::in_use, fmt::format("cannot flush disk {}: another host has reserved it",
                                               disk_.wwid())};
    }
    return system_error(mpio::to_errno(status), "cannot flush disk " + disk_.wwid());
}

// Not reads, or a reader could keep a stop waiting for ever behind a write that is stuck.
uint64_t DiskDrain::writes_completed() const {
    uint64_t writes = 0;
    for (const auto& path : disk_.paths()) {
        writes += path->writes;
    }
    return writes;
}

}  // namespace twinpath::daemon
