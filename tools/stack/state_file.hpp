#pragma once

#include <string>
#include <string_view>

#include "mpio/fence/ledger.hpp"

namespace twinpath::stack {

// One open nexus as JSON; docs/multipath.md gives the format.

constexpr size_t kMaxStateFileSize = 64 * kMiB;

std::string state_file_text(const mpio::OpenNexus& entry);
// `path` names the file in an error.
Result<mpio::OpenNexus> parse_state_file(std::string_view text, const std::string& path);

}  // namespace twinpath::stack
