#include "tools/export/helper/ublk_device.hpp"

#include <fcntl.h>

#include <cerrno>

#include "tools/export/block/mount_table.hpp"

namespace twinpath::exports {

Result<std::unique_ptr<HeldDevice>> UblkDevice::start(ublk::DeviceId id, pid_t server) {
    TWINPATH_TRY(ublk::start_device(id, server));
    return hold(id);
}

Result<std::unique_ptr<HeldDevice>> UblkDevice::hold(ublk::DeviceId id) {
    std::unique_ptr<UblkDevice> device(new UblkDevice(id));
    if (!device->open_device(ublk::block_device_path(id))) {
        const int cause = errno;
        return system_error(cause, "cannot open " + device->path(),
                            cause == ENOTBLK ? "remove that file" : "use --block-driver fuse");
    }
    return device;
}

// Mounts and stacked devices claim a device. Of those who merely open it the kernel tells nothing.
bool UblkDevice::has_users() const {
    if (!FileDescriptor(open(path().c_str(), O_RDONLY | O_EXCL | O_CLOEXEC)) && errno == EBUSY) {
        return true;
    }
    return find_opener(path()).has_value();
}

}  // namespace twinpath::exports
