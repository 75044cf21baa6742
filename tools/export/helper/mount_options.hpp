#pragma once

#include <string>

#include "transport/io/result.hpp"

namespace twinpath::exports {

// A list as for mount -o, split as mount(2) takes it.
struct MountOptions {
    // nosuid and nodev hold unless the list lifts them. Options that only mount(8) or systemd
    // read, such as _netdev, are passed over.
    static Result<MountOptions> parse(const std::string& list);

    unsigned long flags = 0;
    std::string for_file_system;
};

}  // namespace twinpath::exports
