#include "tools/cli/commands.hpp"

namespace twinpath::cli {

Command sim_command() {
    return {.name = "sim"};
}

}  // namespace twinpath::cli
