#pragma once

#include <string>

#include "transport/io/bytes.hpp"
#include "transport/io/result.hpp"

namespace twinpath {

// Blocking calls, which are not for the I/O path.

// Stops once it has more than `limit` bytes, so the caller can tell a file that is too long.
// `action` and `next_step` are for the error, as in system_error().
Result<std::string> read_file(const std::string& path, size_t limit, std::string_view action,
                              std::string_view next_step = {});
// Of a small file, as in /sys. Empty if it cannot be read.
std::string read_first_line(const std::string& path);
// Sets errno if it returns false.
bool write_all(int fd, ConstBytes bytes);

}  // namespace twinpath
