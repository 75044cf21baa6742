#pragma once

#include "tools/options/arguments.hpp"

namespace twinpath::cli {

Command target_command();
Command attach_command();
Command lab_command();
Command discover_command();
Command doctor_command();
Command exec_command();
Command export_command();
Command hca_command();
Command check_command();
Command sim_command();
// Those that only talk to a running process.
std::vector<Command> control_commands();
Command restart_command();
std::vector<Command> monitor_commands();

}  // namespace twinpath::cli
