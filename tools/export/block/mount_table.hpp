#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

// What is mounted where, learnt from /proc and /sys alone: asking the mounts themselves would
// fail on a stale one and wait on a stalled one.
namespace twinpath::exports {

struct MountEntry {
    int id = 0;
    int parent_id = 0;
    dev_t device = 0;
    std::string path;
    std::string type;
    std::string source;
};

// In the order of mounting.
std::vector<MountEntry> read_mount_table();

// The mount that `path` leads to, if one is mounted exactly there.
std::optional<MountEntry> top_mount_at(const std::string& path);

// Describes, for the user, one place where the device or a partition of it is mounted in any
// visible process's namespace.
std::optional<std::string> find_mount_anywhere(dev_t device);

// The IDs of other processes that have the file, or a partition of the device, open under that
// name.
std::vector<std::string> find_openers(const std::string& file);
std::optional<std::string> find_opener(const std::string& file);
// The ID of another process that works in the directory, or has something in it open.
std::optional<std::string> find_user_of_directory(const std::string& directory);

// The file behind a loop device or its partition. Empty for an unused one and for any other device.
std::string loop_backing_file(dev_t device);

// Where a symbolic link points, or nothing if it is not one.
std::string read_link(const std::string& path);

// As the mount table spells it.
Result<std::string> path_of(const FileDescriptor& file);

std::vector<std::string> paths_matching(const std::string& pattern);

}  // namespace twinpath::exports
