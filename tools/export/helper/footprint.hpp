#pragma once

#include <string>
#include <vector>

#include "tools/export/block/mount_table.hpp"
#include "tools/export/block/options.hpp"
#include "tools/export/ublk/control.hpp"

namespace twinpath::exports {

// The devices and mounts that belong to a runtime directory, whichever driver they use and whether
// this process made them or a killed one did.
class Footprint {
public:
    // Creates the empty file that FUSE is mounted on for a loop device. Otherwise it only keeps the
    // directory, whose identity marks what is ours, from being removed as unused.
    static Result<void> claim(const KernelDiskOptions& options);
    // What the mount table shows as the source of the FUSE file.
    static std::string fuse_source(const KernelDiskOptions& options);
    static ublk::OwnerMark ublk_mark(const KernelDiskOptions& options);

    explicit Footprint(const KernelDiskOptions& options);

    bool includes(const MountEntry& entry) const;

    // These wait for the disk while it is being served, so they belong in a helper process.

    // Writes what the kernel has cached, for the mounts and the devices, to stable storage. From
    // then on the file systems that can do so fail all writes. Returns the first complaint, if any.
    std::string write_out_caches() const;
    // For when nothing serves the disk any more, and nothing will.
    void fail_waiting_requests() const;
    // Removes everything, busy or not. A loop device goes with its last user.
    Result<void> remove() const;

private:
    std::vector<MountEntry> mounts() const;
    std::vector<std::string> devices() const;
    void stop_fuse2fs() const;
    Result<void> remove_fuse_file() const;

    KernelDiskOptions options_;
    std::string fuse_file_;
    std::vector<ublk::DeviceId> ublk_devices_;
};

// For a file that was made only to be mounted on.
void remove_if_empty(const std::string& file);

}  // namespace twinpath::exports
