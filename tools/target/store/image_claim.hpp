#pragma once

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

}  // namespace twinpath::target
