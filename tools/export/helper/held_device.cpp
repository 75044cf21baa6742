#include "tools/export/helper/held_device.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <functional>
#include <thread>

#include "tools/export/block/mount_table.hpp"
#include "transport/io/time.hpp"

namespace twinpath::exports {
namespace {

// udev opens a device briefly after it has changed.
constexpr Duration kReleasePatience = 500ms;
constexpr Duration kReleaseCheckInterval = 10ms;

bool stays_true(const std::function<bool()>& is_in_use) {
    const auto deadline = std::chrono::steady_clock::now() + kReleasePatience;
    while (is_in_use()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return true;
        }
        std::this_thread::sleep_for(kReleaseCheckInterval);
    }
    return false;
}

}  // namespace

bool HeldDevice::open_device(const std::string& path) {
    path_ = path;
    fd_ = FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status{};
    if (!fd_ || fstat(fd(), &status) < 0) {
        return false;
    }
    // A program that wrote to the name while there was no device has left a file there.
    if (!S_ISBLK(status.st_mode)) {
        errno = ENOTBLK;
        return false;
    }
    number_ = status.st_rdev;
    return true;
}

std::optional<std::string> HeldDevice::find_lasting_opener() const {
    std::optional<std::string> process;
    stays_true([&] { return (process = find_opener(path_)).has_value(); });
    return process;
}

bool HeldDevice::try_release() {
    fd_.close();
    if (stays_true([this] { return has_users(); })) {
        fd_ = FileDescriptor(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
        return false;
    }
    return true;
}

}  // namespace twinpath::exports
