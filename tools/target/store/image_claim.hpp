#pragma once

#include <sys/types.h>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

namespace twinpath::target {

struct ImageToClaim {
    const std::string& path;
    const FileDescriptor& reader;  // open on it, and only for reading
    bool is_block_device = false;
    bool read_only = false;
};

// Opens an image unless something else uses it, and locks it for as long as the descriptor is
// open. Readers of a regular file may share it. Errc::in_use says who has it.
Result<FileDescriptor> claim_image(const ImageToClaim& image);

// The same locks on the file that a loop device is the whole of. No descriptor for any other
// device.
Result<FileDescriptor> claim_file_behind_loop(dev_t device, bool read_only);

}  // namespace twinpath::target
