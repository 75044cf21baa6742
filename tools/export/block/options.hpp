#pragma once

#include <optional>
#include <string>

#include "mpio/disk/block_device.hpp"
#include "tools/common/parcel.hpp"

namespace twinpath::exports {

constexpr std::string_view kWhatFuseNeeds =
    "A container needs '--device /dev/fuse --cap-add SYS_ADMIN --security-opt "
    "apparmor=unconfined'; "
    "--nbd needs none of this";

// `fuse` is a loop device over a FUSE file, and `fuse2fs` mounts that file with no device.
// `automatic` is the first of the three that works.
enum class BlockDriver { automatic, ublk, fuse, fuse2fs };
Result<BlockDriver> parse_block_driver(std::string_view name);
std::string name_of(BlockDriver driver);

struct KernelDiskOptions {
    static KernelDiskOptions unpack(const tools::Parcel& parcel);
    void pack(tools::Parcel& parcel) const;

    // A directory for this disk alone. It is made if need be, and is locked. What killed
    // processes left behind is recognised by it, so use the same one again.
    std::string runtime_dir;
    std::optional<std::string> mount_dir;
    std::optional<std::string> mkfs;  // "ext4" or "xfs"
    bool overwrite = false;           // mkfs formats the disk whatever it holds
    std::string mount_options;
    std::optional<std::string> file;  // in place of a block device
    BlockDriver driver = BlockDriver::automatic;
    std::optional<std::string> link_dir;    // gets a link to the device, named after the WWID
    std::vector<std::string> needed_paths;  // which a mount must not hide
    bool needs_device = false;              // besides the mount
    bool waits_for_successor = false;
    std::string disk_name = "the disk";  // for messages
    std::string vendor;                  // for udev, as is the product
    std::string product;

    // KernelDisk fills these in.
    std::string wwid;
    mpio::Geometry geometry;

    bool has_device() const { return !file && driver != BlockDriver::fuse2fs; }
};

// Makes the directory, and spells it in `options` as the mount table does. The lock lasts as long
// as any process has the descriptor open.
Result<FileDescriptor> lock_runtime_dir(KernelDiskOptions& options);
// The directory stays if something is left to be found by it.
void release_runtime_dir(const KernelDiskOptions& options, const FileDescriptor& lock);

// The FUSE file behind a loop device or fuse2fs.
std::string backing_file_path(const KernelDiskOptions& options);

}  // namespace twinpath::exports
