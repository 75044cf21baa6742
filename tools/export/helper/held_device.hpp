#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"

namespace twinpath::exports {

// A block device of ours, held open. Everything here may block on the disk.
//
// It is open only for reading. When a writer closes a disk, udev removes its partitions and adds
// them again, and systemd takes that as a reason to unmount them.
class HeldDevice : Pinned {
public:
    virtual ~HeldDevice() = default;

    const std::string& path() const { return path_; }
    dev_t number() const { return number_; }
    int fd() const { return fd_.get(); }

    // The ID of a process that keeps the device open. Some are found only by try_release().
    std::optional<std::string> find_lasting_opener() const;

    // Closes the device, to be removed. If somebody else goes on using it, holds it again and
    // returns false.
    virtual bool try_release();

    virtual Result<void> grow(uint64_t size) = 0;

protected:
    // Sets errno if it returns false.
    bool open_device(const std::string& path);

    // Asked while we do not hold the device.
    virtual bool has_users() const = 0;

private:
    std::string path_;
    dev_t number_ = 0;
    FileDescriptor fd_;
};

}  // namespace twinpath::exports
