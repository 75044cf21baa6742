#include "tools/export/block/loop_device.hpp"

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cerrno>
#include <thread>

#include "tools/export/block/mount_table.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

// Another process may take a free device before we have configured it.
constexpr int kAttachAttempts = 64;

// udev opens a device briefly after it has changed.
constexpr int kRemovalChecks = 50;
constexpr Duration kRemovalCheckInterval = 10ms;

Result<std::string> free_device_path() {
    const FileDescriptor control(open("/dev/loop-control", O_RDWR | O_CLOEXEC));
    const int index = control ? ioctl(control.get(), LOOP_CTL_GET_FREE) : -1;
    if (index < 0) {
        return system_error(errno, "cannot get a loop device", "see 'losetup --list'");
    }
    return "/dev/loop" + std::to_string(index);
}

}  // namespace

Result<LoopDevice> LoopDevice::attach(const std::string& backing_file,
                                      const mpio::Geometry& geometry) {
    LoopDevice device;
    device.backing_file_ = backing_file;
    device.open_flags_ = (geometry.read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC;
    const FileDescriptor backing(open(backing_file.c_str(), device.open_flags_ | O_DIRECT));
    if (!backing) {
        const int cause = errno;
        return system_error(cause, "cannot open " + quoted_text(backing_file), "see dmesg");
    }
    loop_config config{.fd = static_cast<uint32_t>(backing.get()),
                       .block_size = geometry.block_size};
    config.info.lo_flags =
        LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO | (geometry.read_only ? LO_FLAGS_READ_ONLY : 0);
    backing_file.copy(reinterpret_cast<char*>(config.info.lo_file_name), LO_NAME_SIZE - 1);

    int cause = EBUSY;
    for (int attempt = 0; attempt < kAttachAttempts && (cause == EBUSY || cause == ENXIO);
         ++attempt) {
        const Result<std::string> path = free_device_path();
        TWINPATH_TRY(path);
        device.path_ = *path;
        device.fd_ = FileDescriptor(open(path->c_str(), device.open_flags_));
        struct stat status{};
        if (device.fd_ && fstat(device.fd(), &status) == 0 &&
            ioctl(device.fd(), LOOP_CONFIGURE, &config) == 0) {
            device.number_ = status.st_rdev;
            return device;
        }
        cause = errno;
    }
    return system_error(cause, "cannot set up " + device.path_,
                        "a container needs the loop devices in its /dev; else use --nbd");
}

bool LoopDevice::try_remove() {
    fd_.close();
    for (int check = 0; check < kRemovalChecks; ++check) {
        if (!exists()) {
            return true;
        }
        std::this_thread::sleep_for(kRemovalCheckInterval);
    }
    fd_ = FileDescriptor(open(path_.c_str(), open_flags_));
    return !exists();
}

// Once it is removed, its number may belong to somebody else.
bool LoopDevice::exists() const {
    return loop_backing_file(number_) == backing_file_;
}

}  // namespace twinpath::exports
