#pragma once

#include <optional>
#include <string>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

namespace twinpath::exports {

// `fuse` is a loop device over a FUSE file. `automatic` is ublk where the kernel has it.
enum class BlockDriver { automatic, ublk, fuse };
Result<BlockDriver> parse_block_driver(std::string_view name);

struct KernelDiskOptions {
    // An existing directory for this disk alone. It is locked, and holds one file, "disk".
    // What a killed process left behind is recognised by it, so use the same one on a restart.
    std::string runtime_dir;
    std::optional<std::string> mount_dir;
    std::optional<std::string> mkfs;  // "ext4" or "xfs"
    bool overwrite = false;           // mkfs formats the disk whatever it holds
    BlockDriver driver = BlockDriver::automatic;
    std::optional<std::string> link_dir;  // gets a link to the device, named after the WWID
    std::string disk_name = "the disk";   // for messages
};

// Finds what can be found wrong before a disk is at hand, and changes nothing.
Result<void> check_kernel_disk_support(const KernelDiskOptions& options);

// The options once checked, with a driver chosen, and directories as the mount table spells them.
Result<KernelDiskOptions> resolve_options(const KernelDiskOptions& options);

// The lock lasts as long as the descriptor is open.
Result<FileDescriptor> lock_runtime_dir(const KernelDiskOptions& options);

std::string fuse_file_path(const KernelDiskOptions& options);

}  // namespace twinpath::exports
