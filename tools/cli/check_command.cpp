#include "tools/cli/commands.hpp"

namespace twinpath::cli {

Command check_command() {
    return {.name = "check"};
}

}  // namespace twinpath::cli
