#pragma once

#include "mpio/multipath.hpp"
#include "tools/daemon/wind_down.hpp"
#include "tools/daemon/write_claim.hpp"
#include "tools/export/block/kernel_disk.hpp"
#include "tools/export/nbd/server.hpp"
#include "tools/export/read_only_view.hpp"

namespace twinpath::daemon {

struct ExportOptions {
    bool needs_kernel_disk() const { return block || mount_dir; }

    std::optional<std::string> nbd_socket;
    bool block = false;
    std::optional<std::string> mount_dir;
    std::optional<std::string> mkfs;
    bool overwrite = false;
    bool is_shared = false;
    bool takes_over = false;
    exports::BlockDriver block_driver = exports::BlockDriver::automatic;
};

// Finds what can be found wrong before any target is asked. Loads ublk if it may be of use.
Result<void> check_exports(const ExportOptions& options);

// Refuses a file of ours under the mount point. The mount would hide it, and writing it there we
// would wait on our own disk.
Result<void> check_outside_mount(const ExportOptions& options, const std::string& path);

// All that exports the disks of one attach. Its calls run the loop, so none is for a callback.
class FrontEnds : Pinned {
public:
    // Asked while waiting: whether the user has lost patience.
    using Interrupted = std::function<bool()>;

    FrontEnds(EventLoop& loop, mpio::Multipath& multipath, ExportOptions options);
    ~FrontEnds();

    // Without a chosen disk there is only NBD, and no default export.
    Result<void> start(mpio::Disk* chosen, const mpio::ClaimKey& key,
                       const Interrupted& interrupted);

    // Empty where there is no such export.
    std::string nbd_uri() const;
    std::string device_path() const;

    // Unmounts, flushes and disconnects. Without `force` it refuses, with Errc::in_use, unless
    // nobody uses the disks and all their data can be written and flushed; all then stays in
    // service. Any other error comes once it has stopped, and says what may be lost.
    Result<void> stop(bool force, const Interrupted& interrupted);

private:
    using Operation = std::function<void(std::function<void(Result<void>)> on_done)>;

    Result<void> await(const Operation& operation, const Interrupted& interrupted);
    void give_up_claim(const Interrupted& interrupted);
    exports::ExportedDisk& export_disk(mpio::Disk& disk, bool is_chosen);
    Result<void> create_kernel_disk(exports::ExportedDisk& disk, const std::string& name);
    Result<void> release_gently(WindDown& wind_down);
    Result<void> check_for_untold_loss() const;

    EventLoop& loop_;
    mpio::Multipath& multipath_;
    ExportOptions options_;
    std::optional<WriteClaim> claim_;
    std::list<DiskDrain> drains_;  // one for each disk, the chosen one first
    std::optional<exports::ReadOnlyView> mounted_disk_for_nbd_;
    std::vector<std::unique_ptr<exports::ExportedDisk>> disks_;
    std::unique_ptr<exports::NbdServer> nbd_;
    std::string kernel_disk_dir_;
    std::unique_ptr<exports::KernelDisk> kernel_disk_;
};

}  // namespace twinpath::daemon
