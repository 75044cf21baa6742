#pragma once

#include <sys/types.h>

#include <string>

#include "mpio/block_device.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

namespace twinpath::exports {

// An open loop device with direct I/O. The kernel removes it when its last user closes it.
// Everything here may block on the backing file.
class LoopDevice {
public:
    static Result<LoopDevice> attach(const std::string& backing_file,
                                     const mpio::Geometry& geometry);

    const std::string& path() const { return path_; }
    dev_t number() const { return number_; }
    int fd() const { return fd_.get(); }

    // Closes the device. If somebody else keeps it in being, holds it again and returns false.
    bool try_remove();

private:
    LoopDevice() = default;
    bool exists() const;

    std::string path_;
    std::string backing_file_;
    dev_t number_ = 0;
    int open_flags_ = 0;
    FileDescriptor fd_;
};

}  // namespace twinpath::exports
