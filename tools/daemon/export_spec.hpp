#pragma once

#include "tools/export/block/options.hpp"

namespace twinpath::daemon {

// How one disk is to be given to the kernel: as a device, a mounted device, or a regular file.
struct ExportSpec {
    bool is_wanted() const { return block || mount_dir || file; }
    bool operator==(const ExportSpec&) const = default;

    std::string disk;  // a LUN or a WWID; empty for the default disk
    bool block = false;
    std::optional<std::string> file;
    std::optional<std::string> mount_dir;
    std::optional<std::string> mkfs;
    std::string mount_options;  // as for mount -o
    bool overwrite = false;
    bool is_shared = false;
    bool takes_over = false;
    exports::BlockDriver block_driver = exports::BlockDriver::automatic;
};

}  // namespace twinpath::daemon
