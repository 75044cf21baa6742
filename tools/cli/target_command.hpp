#pragma once

#include "tools/options/arguments.hpp"
#include "tools/target/host/target_host.hpp"

namespace twinpath::cli {

// --lun, --size and --block-size, which lab passes on to its target.
Options lun_options();
Result<std::vector<target::LunSpec>> read_luns(const Arguments& arguments);

// All but the HCAs' options.
Result<target::TargetHostOptions> read_target_options(const Arguments& arguments);
// For --print-config. Before a restart it also looks at the addresses and the files.
Result<void> check_target_options(const Arguments& arguments);

}  // namespace twinpath::cli
