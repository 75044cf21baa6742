#pragma once

#include "tools/cli/arguments.hpp"
#include "tools/host/target_host.hpp"

namespace twinpath::cli {

// --lun, --size and --block-size, which lab passes on to its target.
Options lun_options();
Result<std::vector<host::LunSpec>> read_luns(const Arguments& arguments);

// All but the HCAs' options.
Result<host::TargetHostOptions> read_target_options(const Arguments& arguments);

}  // namespace twinpath::cli
