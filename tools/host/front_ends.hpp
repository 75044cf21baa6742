#pragma once

#include "mpio/multipath.hpp"
#include "tools/export/block/kernel_disk.hpp"
#include "tools/export/nbd/server.hpp"

namespace twinpath::host {

struct ExportOptions {
    bool needs_kernel_disk() const { return block || mount_dir; }

    std::optional<std::string> nbd_socket;
    bool block = false;
    std::optional<std::string> mount_dir;
    std::optional<std::string> mkfs;
    bool overwrite = false;
    exports::BlockDriver block_driver = exports::BlockDriver::automatic;
};

// Finds what can be found wrong before any target is asked. Loads ublk if it may be of use.
Result<void> check_exports(const ExportOptions& options);

// All that exports the disks of one attach. Its calls run the loop, so none is for a callback.
class FrontEnds : Pinned {
public:
    // Asked while waiting: whether the user has lost patience.
    using Interrupted = std::function<bool()>;

    FrontEnds(EventLoop& loop, mpio::Multipath& multipath, ExportOptions options);
    ~FrontEnds();

    Result<void> start(mpio::Disk& chosen, const Interrupted& interrupted);

    // Empty where there is no such export.
    std::string nbd_uri() const;
    std::string device_path() const;

    // Unmounts, flushes and disconnects. Without `force` it refuses, with Errc::in_use, while a
    // disk is in use or has I/O waiting for a path. Any other error means that data may be lost.
    Result<void> stop(bool force, const Interrupted& interrupted);

private:
    exports::ExportedDisk& export_disk(mpio::Disk& disk, bool is_default);
    Result<void> create_kernel_disk(exports::ExportedDisk& disk);
    Result<void> refuse_if_busy() const;
    Result<void> stop_kernel_disk(bool force, const Interrupted& interrupted);
    Result<void> flush_and_disconnect(const Interrupted& interrupted);
    bool wait_while_paths_last(const std::function<bool()>& done, const Interrupted& interrupted);
    const mpio::Disk* stuck_disk() const;

    EventLoop& loop_;
    mpio::Multipath& multipath_;
    ExportOptions options_;
    std::vector<std::unique_ptr<exports::ExportedDisk>> disks_;
    std::unique_ptr<exports::NbdServer> nbd_;
    std::string kernel_disk_dir_;
    std::unique_ptr<exports::KernelDisk> kernel_disk_;
};

}  // namespace twinpath::host
