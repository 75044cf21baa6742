#pragma once

#include "mpio/disk/backlog.hpp"
#include "mpio/disk/selector.hpp"
#include "mpio/fence/disk_ledger.hpp"
#include "mpio/reservations/reservations.hpp"

namespace twinpath::mpio {

// What the two halves of a disk's I/O path, Dispatcher and OutcomeHandler, work on.
struct DiskParts {
    Scheduler& scheduler;
    const Options& options;
    PathRoster& roster;
    CacheWatch& cache;
    DiskFence& fence;
    DiskLedger& ledger;
    Reservations& reservations;
    const Completions& completions;
    Backlog& backlog;
};

// Sends a disk's backlog, oldest first, as far as paths, fence and journal allow, and fails what
// has waited too long.
class Dispatcher : Pinned {
public:
    // There are kMaxTransfer bytes of `zeros`.
    Dispatcher(const DiskParts& disk, Bytes zeros);

    uint64_t commands_sent() const { return commands_sent_; }

    void dispatch_soon() { dispatch_.schedule(); }
    void on_room();
    // For a fragment whose command is prepared.
    void hand_to_path(Fragment& fragment);

private:
    void dispatch();
    bool dispatch_one(Backlog::Queue& queue);
    void count_credit_stalls() const;
    bool may_have_missed_preemption(const DiskPath& path) const;
    void send(Fragment& fragment, DiskPath& path);
    void expire();

    DiskParts disk_;
    Bytes zeros_;
    Selector selector_;
    uint64_t commands_sent_ = 0;
    Deferred dispatch_;
    Timer expiry_;
};

}  // namespace twinpath::mpio
