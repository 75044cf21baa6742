#pragma once

#include <optional>
#include <string>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

namespace twinpath::exports {

struct KernelDiskOptions {
    // An existing directory for this disk alone. It is locked, and holds the FUSE mount, "disk".
    // What a killed process left behind is recognised by it, so use the same one on a restart.
    std::string runtime_dir;
    std::optional<std::string> mount_dir;
    std::optional<std::string> mkfs;  // "ext4" or "xfs"
    bool overwrite = false;           // mkfs formats the disk whatever it holds
    // A forced stop writes out cached data until the disk has answered nothing for this long.
    Duration forced_stop_patience = 5s;
};

// Finds what can be found wrong before a disk is at hand, and changes nothing.
Result<void> check_kernel_disk_support(const KernelDiskOptions& options);

// The options once checked, with their directories as the mount table spells them.
Result<KernelDiskOptions> resolve_options(const KernelDiskOptions& options);

// The lock lasts as long as the descriptor is open.
Result<FileDescriptor> lock_runtime_dir(const KernelDiskOptions& options);

std::string fuse_file_path(const KernelDiskOptions& options);

}  // namespace twinpath::exports
