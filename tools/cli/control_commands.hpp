#pragma once

#include "tools/cli/arguments.hpp"
#include "tools/host/control.hpp"

namespace twinpath::cli {

// Sends a request to the process that --control names, or else to the one that can be found.
Result<std::string> ask_running_process(const Arguments& arguments, const host::Words& request,
                                        Duration timeout = 10s);

}  // namespace twinpath::cli
