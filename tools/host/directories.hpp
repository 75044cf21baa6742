#pragma once

#include <string>

#include "transport/io/result.hpp"

namespace twinpath::host {

// Creates it if need be, and refuses one that another user owns or can write to.
Result<std::string> private_directory(const std::string& path);

// For sockets: /run/twinpath for root, else under $XDG_RUNTIME_DIR, else /tmp/twinpath-UID.
Result<std::string> runtime_directory();

// For what must outlive a reboot: /var/lib/twinpath for root, else under $XDG_STATE_HOME or
// ~/.local/state, else /var/tmp/twinpath-UID.
Result<std::string> state_directory();

// A crash leaves either the old file or the new one.
Result<void> replace_state_file(const std::string& path, std::string_view text);

std::string absolute_path(const std::string& path);
// The file that this process runs.
std::string own_program();

}  // namespace twinpath::host
