#pragma once

#include "tools/host/control.hpp"
#include "tools/options/arguments.hpp"

namespace twinpath::cli {

Option whom_to_ask_option();
// The control socket that --control names, or else the one that can be found.
Result<std::string> running_process(const Arguments& arguments, const std::string& role = {});
Result<std::string> ask_running_process(const Arguments& arguments, const host::Words& request,
                                        Duration timeout = 10s);

}  // namespace twinpath::cli
