#pragma once

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

namespace twinpath::exports {

// The guard's library, as a file in memory. The program carries it within itself, so that
// a copy of the program alone is complete.
Result<FileDescriptor> open_guard();

}  // namespace twinpath::exports
