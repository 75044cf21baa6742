#pragma once

#include <string>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

namespace twinpath::exports {

// Symbolic links to block devices, named after the disks' WWIDs.
//
// A link that outlived its device could lead to another disk. So its owner holds a lock on the
// directory, on a byte that the name decides, and a link without such a lock is stale.
// These links are absolute. Those that udev makes are relative, and are left alone.

// The WWID is the target's text. This has only letters, digits and "._-".
std::string wwid_as_name(std::string_view wwid);

// Gives the lock.
Result<FileDescriptor> create_device_link(const std::string& directory, std::string_view wwid,
                                          const std::string& device);
// Returns whether there was one to that device.
bool remove_device_link(const std::string& directory, std::string_view wwid,
                        const std::string& device);
void remove_stale_device_links(const std::string& directory);

}  // namespace twinpath::exports
