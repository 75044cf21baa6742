#pragma once

#include "tools/daemon/disk_drain.hpp"
#include "tools/daemon/write_claim.hpp"
#include "tools/export/exported_disk.hpp"
#include "tools/export/read_only_view.hpp"

namespace twinpath::daemon {

// What the daemon has for each disk, exported to the kernel or not. Shut the disk down, and let
// its requests end, before destroying this.
struct ServedDisk : Pinned {
    ServedDisk(Scheduler& scheduler, mpio::Disk& served)
        : disk(served),
          drain(scheduler, served),
          claim(served),
          exported(scheduler, served),
          read_only_view(served),
          exported_read_only(scheduler, read_only_view) {}

    std::optional<uint32_t> lun() const { return srp::number_of(disk.identity().lun); }
    bool is_idle() const {
        return exported.requests_in_flight() + exported_read_only.requests_in_flight() == 0;
    }

    mpio::Disk& disk;
    DiskDrain drain;
    WriteClaim claim;
    exports::ExportedDisk exported;
    exports::ReadOnlyView read_only_view;
    exports::ExportedDisk exported_read_only;
};

}  // namespace twinpath::daemon
