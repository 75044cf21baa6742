#pragma once

#include "tools/cli/arguments.hpp"

namespace twinpath::cli {

// --lun, --size and --block-size, which lab passes on to its target.
Options lun_options();

}  // namespace twinpath::cli
