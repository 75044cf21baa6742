#pragma once

#include <string>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

// Mounts that need no privilege where fusermount3 is installed.
namespace twinpath::exports {

// Mounts over the regular file at `path`, and gives the connection for a FuseFile. The mount
// table shows `source`.
Result<FileDescriptor> mount_fuse_file(const std::string& path, const std::string& source,
                                       bool read_only);

// Unless `even_if_busy`, the error is Errc::in_use for a mount that is in use.
Result<void> unmount_fuse(const std::string& path, bool even_if_busy);

}  // namespace twinpath::exports
