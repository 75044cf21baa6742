#pragma once

#include <sys/types.h>

#include <string>

#include "tools/export/block/options.hpp"

// What udev cannot ask a loop or ublk device: which disk it is. tools/packaging/61-twinpath.rules
// reads it from a file in the runtime directory.
namespace twinpath::exports {

// Lines of KEY=VALUE, whatever bytes the target has sent.
std::string udev_properties(const KernelDiskOptions& options);

// Writes the file, and has udev look at the device and its partitions again.
Result<void> announce_to_udev(const KernelDiskOptions& options, dev_t device);
void remove_udev_properties(const KernelDiskOptions& options);

// Returns once udev, if it runs, has acted on the devices that were closed before.
void let_udev_catch_up();

}  // namespace twinpath::exports
