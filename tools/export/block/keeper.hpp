#pragma once

#include "tools/export/block/attachment.hpp"

// The bodies of a KernelDisk's helper processes.
namespace twinpath::exports {

// Replies with the device's path, and then serves requests for as long as the parent lives.
void keep(Attachment& attachment);

// Replies with the kernel's complaint about the cached data, if any, and then with the outcome.
void remove_footprint(const KernelDiskOptions& options, bool write_out_first);

}  // namespace twinpath::exports
