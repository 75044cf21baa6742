#pragma once

#include "mpio/disk/disk.hpp"

namespace twinpath::daemon {

// How long a stop waits for a disk that completes no write.
struct Patience {
    Duration without_path;
    Duration with_path;
};

// One disk on its way to being detached: flushes it, and tells a slow one from a stalled one.
// Shut the disk down before destroying this.
class DiskDrain final : mpio::Request {
public:
    DiskDrain(Scheduler& scheduler, mpio::Disk& disk);

    mpio::Disk& disk() const { return disk_; }
    bool has_path() const;
    // Errc::in_use if something needs one.
    Result<void> refuse_without_path(bool may_hold_unwritten_data) const;

    void restart_clocks();
    // To be polled. Once patience has run out, says with what.
    std::optional<std::string> stall(const Patience& patience);

    // It may outlast the stop that asked for it. It uses up the news of a lost cache only if
    // `user_knows_of_loss`.
    void start_flush(bool user_knows_of_loss = false);
    bool is_flushing() const { return !flush_status_; }
    // Whether the latest flush has emptied the target's cache.
    Result<void> flush_outcome() const;

private:
    void on_complete(mpio::IoStatus status) override { flush_status_ = status; }
    uint64_t writes_completed() const;

    Scheduler& scheduler_;
    mpio::Disk& disk_;
    uint64_t writes_seen_ = 0;
    Instant last_progress_;
    Instant last_path_;
    mpio::LossCursor cursor_;
    std::optional<mpio::IoStatus> flush_status_ = mpio::IoStatus::ok;
};

}  // namespace twinpath::daemon
