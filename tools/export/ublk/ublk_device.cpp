#include "tools/export/ublk/ublk_device.hpp"

#include <fcntl.h>

#include <cerrno>

#include "tools/export/block/mount_table.hpp"

namespace twinpath::exports {

Result<std::unique_ptr<HeldDevice>> UblkDevice::start(ublk::DeviceId id, pid_t server,
                                                      const mpio::Geometry& geometry) {
    TWINPATH_TRY(ublk::start_device(id, server));
    std::unique_ptr<UblkDevice> device(new UblkDevice(id, geometry));
    if (!device->open_device(ublk::block_device_path(id))) {
        const int cause = errno;
        return system_error(cause, "cannot open " + device->path(), "use --block-driver fuse");
    }
    return device;
}

// Mounts and stacked devices claim a device. Of those who merely open it the kernel tells nothing.
bool UblkDevice::has_users() const {
    if (!FileDescriptor(open(path().c_str(), O_RDONLY | O_EXCL | O_CLOEXEC)) && errno == EBUSY) {
        return true;
    }
    for (const std::string& process : paths_matching("/proc/[0-9]*")) {
        for (const std::string& descriptor : paths_matching(process + "/fd/*")) {
            if (ublk::is_part_of(id_, read_link(descriptor))) {
                return true;
            }
        }
    }
    return false;
}

}  // namespace twinpath::exports
