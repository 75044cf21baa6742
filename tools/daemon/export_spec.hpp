#pragma once

#include "tools/export/block/options.hpp"

namespace twinpath::daemon {

// How one disk is to be given to the kernel: as a device, a mounted device, or a regular file.
struct ExportSpec {
    bool is_wanted() const { return block || mount_dir || file; }
    // Its mount point or file, if it has one.
    std::optional<std::string> place() const { return mount_dir ? mount_dir : file; }
    bool has_place_of(const ExportSpec& other) const {
        return mount_dir == other.mount_dir && file == other.file;
    }
    // Whether this one's mount hides the other's place, or has to be there before it.
    bool encloses(const ExportSpec& other) const;
    // By which a later process knows that it was given the same one.
    std::string key() const;
    // For a disk that has been exported before: it formats nothing, and fences nobody.
    ExportSpec once_more(const std::string& wwid) const;

    static ExportSpec unpack(const tools::Parcel& parcel);
    void pack(tools::Parcel& parcel) const;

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
