#pragma once

#include "tools/export/block/mount_table.hpp"
#include "tools/export/block/options.hpp"

// e2fsprogs' fuse2fs, which mounts ext4 from the disk's FUSE file with no privilege. It is nobody's
// child, so that it outlasts a restart, and is known by the file that it has open. All but the
// check may block on the disk.
namespace twinpath::exports::fuse2fs {

// Whether it could mount with these options. It leaves out whether FUSE works.
Result<void> check_support(const KernelDiskOptions& options);

// Repairs the file system first, if it was not unmounted.
Result<void> start(const KernelDiskOptions& options);

bool is_running(const KernelDiskOptions& options);
bool is_its_mount(const MountEntry& entry, const KernelDiskOptions& options);

// Returns once it has written out everything and has gone. Whoever still uses the mount gets
// errors.
void stop(const KernelDiskOptions& options);

}  // namespace twinpath::exports::fuse2fs
