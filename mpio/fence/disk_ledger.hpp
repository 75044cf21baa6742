#pragma once

#include "mpio/disk/path_roster.hpp"
#include "mpio/fence/disk_fence.hpp"
#include "mpio/fence/ledger.hpp"

namespace twinpath::mpio {

// One disk's part of the ledger: the logins that an earlier process wrote through, and those that
// this one does.
class DiskLedger : Pinned {
public:
    DiskLedger(LedgerKeeper& ledger, const PathRoster& roster, DiskFence& fence)
        : ledger_(ledger), roster_(roster), fence_(fence) {}

    void inherit_doubts();
    // Call when the fence has settled a doubt.
    void note_fenced();
    // Before a write goes through a path that is not in the ledger.
    Result<void> enter_paths();

private:
    LedgerKeeper& ledger_;
    const PathRoster& roster_;
    DiskFence& fence_;
    bool has_inherited_doubt_ = false;
};

}  // namespace twinpath::mpio
