#pragma once

#include "tools/options/arguments.hpp"

namespace twinpath::cli {

// Gives attach, lab or target the options --config and --print-config.
Command configurable(Command command);

}  // namespace twinpath::cli
