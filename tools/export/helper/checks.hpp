#pragma once

#include "tools/export/block/options.hpp"

// These look at the user's paths, which may lie on a disk of ours. So they are for a helper
// process, or for one that serves no disk yet.
namespace twinpath::exports {

// Finds what can be found wrong before a disk is at hand. It loads ublk if that may be of use, and
// changes nothing else.
Result<void> check_kernel_disk_support(KernelDiskOptions options);

// The options once checked, with a driver chosen, and paths as the mount table spells them. The
// runtime directory must be locked.
Result<KernelDiskOptions> resolve_options(const KernelDiskOptions& options);

}  // namespace twinpath::exports
