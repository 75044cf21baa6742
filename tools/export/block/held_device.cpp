#include "tools/export/block/held_device.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <thread>

namespace twinpath::exports {
namespace {

// udev opens a device briefly after it has changed.
constexpr Duration kReleasePatience = 500ms;
constexpr Duration kReleaseCheckInterval = 10ms;

}  // namespace

HeldDevice::HeldDevice(const mpio::Geometry& geometry)
    : open_flags_((geometry.read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC) {}

bool HeldDevice::open_device(const std::string& path) {
    path_ = path;
    fd_ = FileDescriptor(open(path.c_str(), open_flags_));
    struct stat status{};
    if (!fd_ || fstat(fd(), &status) < 0) {
        return false;
    }
    number_ = status.st_rdev;
    return true;
}

bool HeldDevice::try_release() {
    fd_.close();
    const auto deadline = std::chrono::steady_clock::now() + kReleasePatience;
    while (has_users()) {
        if (std::chrono::steady_clock::now() > deadline) {
            fd_ = FileDescriptor(open(path_.c_str(), open_flags_));
            return false;
        }
        std::this_thread::sleep_for(kReleaseCheckInterval);
    }
    return true;
}

}  // namespace twinpath::exports
