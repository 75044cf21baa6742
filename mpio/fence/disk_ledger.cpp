#include "mpio/fence/disk_ledger.hpp"

#include "transport/io/log.hpp"

namespace twinpath::mpio {

void DiskLedger::inherit_doubts() {
    // Where it had to be made unique, an earlier process may have known the disk by either name.
    for (const std::string& name : std::set{roster_.disk_name(), roster_.identity().wwid}) {
        for (const initiator::Login& login : ledger_.inherited_by(name)) {
            log::info("disk {} was not detached cleanly; fencing initiator port {} first",
                      roster_.disk_name(), login.nexus.initiator.to_string());
            fence_.inherit_doubt(login);
            has_inherited_doubt_ = true;
        }
    }
}

void DiskLedger::note_fenced() {
    if (!fence_.blocks_writes() && std::exchange(has_inherited_doubt_, false)) {
        ledger_.end_inheritance(roster_.disk_name());
        ledger_.end_inheritance(roster_.identity().wwid);
    }
}

// For all paths at once, so that a failover does not wait for it. A port that has not told the size
// may yet turn out to be another target's, where no path of this disk could fence the entry.
Result<void> DiskLedger::enter_paths() {
    for (const auto& path : roster_.paths()) {
        const bool is_unproven = !path->is_accessible() && path->lun.blocks == 0;
        if (path->reaches_disk() && !is_unproven && !path->is_in_ledger) {
            TWINPATH_TRY(ledger_.note_write(path->path(), roster_.disk_name()));
            path->is_in_ledger = true;
        }
    }
    return {};
}

}  // namespace twinpath::mpio
