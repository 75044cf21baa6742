#pragma once

#include <string>
#include <vector>

#include "tools/export/block/options.hpp"

namespace twinpath::exports {

// A block device, or the disk as a file.
struct OpenDisk {
    std::string path;
    int fd;  // for reading
};

// All but the device's name. Fails for an unknown type and for a program that is not installed.
Result<std::vector<std::string>> mkfs_command(const std::string& type);

// Formats the device if the options ask for it and its content allows it, and returns the type
// of the file system that it then has. Blocks on the device.
Result<std::string> prepare_file_system(const OpenDisk& device, const KernelDiskOptions& options);

void warn_of_hidden_files(const std::string& mount_dir);

}  // namespace twinpath::exports
