#pragma once

#include <memory>
#include <string>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"

namespace twinpath::exports {

// A symbolic link to a block device, named after the disk's WWID, for as long as this exists.
//
// A link that outlived its device could lead to another disk. So its maker holds a lock on the
// directory, on a byte that the name decides, and a link without such a lock is stale.
class DeviceLink : Pinned {
public:
    static Result<std::unique_ptr<DeviceLink>> create(const std::string& directory,
                                                      std::string_view wwid,
                                                      const std::string& device);
    static void remove_stale(const std::string& directory);

    ~DeviceLink();

private:
    DeviceLink(FileDescriptor directory, std::string path);

    FileDescriptor directory_;
    std::string path_;
};

}  // namespace twinpath::exports
