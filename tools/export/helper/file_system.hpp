#pragma once

#include <string>
#include <vector>

#include "tools/export/block/options.hpp"
#include "tools/export/helper/held_device.hpp"

namespace twinpath::exports {

// All but the device's name. Fails for an unknown type and for a program that is not installed.
Result<std::vector<std::string>> mkfs_command(const std::string& type);

// Formats the device if the options ask for it and its content allows it, and returns the type
// of the file system that it then has. Blocks on the device.
Result<std::string> prepare_file_system(const HeldDevice& device, const KernelDiskOptions& options);

}  // namespace twinpath::exports
