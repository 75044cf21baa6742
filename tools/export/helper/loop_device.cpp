#include "tools/export/helper/loop_device.hpp"

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cerrno>

#include "tools/export/block/mount_table.hpp"
#include "tools/export/helper/udev.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

// Another process may take a free device before we have configured it.
constexpr int kAttachAttempts = 64;

// Some kernels give a loop device the size that they last heard for its file, which at first is 0.
bool refresh_size(const std::string& file) {
    struct statx status{};
    return statx(AT_FDCWD, file.c_str(), AT_STATX_FORCE_SYNC, STATX_SIZE, &status) == 0;
}

Result<std::string> free_device_path() {
    const FileDescriptor control(open("/dev/loop-control", O_RDWR | O_CLOEXEC));
    const int index = control ? ioctl(control.get(), LOOP_CTL_GET_FREE) : -1;
    if (index < 0) {
        return system_error(errno, "cannot get a loop device", "see 'losetup --list'");
    }
    return "/dev/loop" + std::to_string(index);
}

}  // namespace

Result<std::unique_ptr<HeldDevice>> LoopDevice::attach(const std::string& backing_file,
                                                       const mpio::Geometry& geometry) {
    std::unique_ptr<LoopDevice> device(new LoopDevice(backing_file));
    const int open_flags = (geometry.read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC;
    const FileDescriptor backing(open(backing_file.c_str(), open_flags | O_DIRECT));
    if (!backing || !refresh_size(backing_file)) {
        const int cause = errno;
        return system_error(cause, "cannot open " + quoted_text(backing_file), "see dmesg");
    }
    loop_config config{.fd = static_cast<uint32_t>(backing.get()),
                       .block_size = geometry.block_size};
    config.info.lo_flags = LO_FLAGS_DIRECT_IO | (geometry.read_only ? LO_FLAGS_READ_ONLY : 0);
    backing_file.copy(reinterpret_cast<char*>(config.info.lo_file_name), LO_NAME_SIZE - 1);

    int cause = EBUSY;
    for (int attempt = 0; attempt < kAttachAttempts && (cause == EBUSY || cause == ENXIO);
         ++attempt) {
        const Result<std::string> path = free_device_path();
        TWINPATH_TRY(path);
        FileDescriptor configurer(open(path->c_str(), open_flags));
        if (device->open_device(*path) && configurer &&
            ioctl(configurer.get(), LOOP_CONFIGURE, &config) == 0) {
            configurer.close();
            TWINPATH_TRY(device->find_partitions());
            return device;
        }
        cause = errno;
    }
    return system_error(cause, "cannot set up " + device->path(),
                        "a container needs the loop devices in its /dev; else use --nbd");
}

// Partitions must appear only once. So they come after the scans that configuring has set off: the
// kernel's at the next open, and udev's.
Result<void> LoopDevice::find_partitions() {
    FileDescriptor(open(path().c_str(), O_RDONLY | O_CLOEXEC)).close();
    let_udev_catch_up();
    loop_info64 settings{};
    if (ioctl(fd(), LOOP_GET_STATUS64, &settings) == 0) {
        settings.lo_flags |= LO_FLAGS_PARTSCAN;
        if (ioctl(fd(), LOOP_SET_STATUS64, &settings) == 0) {
            return {};
        }
    }
    const int cause = errno;
    return system_error(cause, "cannot look for partitions on " + path(), "see dmesg");
}

Result<std::unique_ptr<HeldDevice>> LoopDevice::hold(const std::string& path,
                                                     const std::string& backing_file) {
    std::unique_ptr<LoopDevice> device(new LoopDevice(backing_file));
    if (device->open_device(path) && device->has_users()) {
        return device;
    }
    return Error{Errc::not_found,
                 path + " has been taken away; remove the export, and add it again"};
}

void LoopDevice::dismiss(const std::string& path, const std::string& backing_file) {
    if (const auto device = hold(path, backing_file)) {
        ioctl((*device)->fd(), LOOP_CLR_FD);
    }
}

LoopDevice::LoopDevice(std::string backing_file) : backing_file_(std::move(backing_file)) {}

// Its last user may have gone just before we held it again.
bool LoopDevice::try_release() {
    ioctl(fd(), LOOP_CLR_FD);
    if (HeldDevice::try_release() || !has_users()) {
        return true;
    }
    loop_info64 settings{};
    if (ioctl(fd(), LOOP_GET_STATUS64, &settings) == 0) {
        settings.lo_flags &= ~LO_FLAGS_AUTOCLEAR;
        ioctl(fd(), LOOP_SET_STATUS64, &settings);
    }
    return false;
}

Result<void> LoopDevice::grow(uint64_t /*size*/) {
    if (!refresh_size(backing_file_) || ioctl(fd(), LOOP_SET_CAPACITY) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot resize " + path(), "attach again to use the new size");
    }
    return {};
}

// Once it is removed, its number may belong to somebody else.
bool LoopDevice::has_users() const {
    return loop_backing_file(number()) == backing_file_;
}

}  // namespace twinpath::exports
