#pragma once

#include "tools/options/arguments.hpp"

// Options from a file; docs/configuration.md describes it.
namespace twinpath::cli {

// Command::parse() reads the file if the command has this option.
Option config_option();

// Adds what the file says about options that are not on the command line.
Result<void> read_configuration(const std::string& path, const Command& command,
                                Arguments& arguments);

// The options in effect, as a file that sets them.
std::string configuration_text(const Command& command, const Arguments& arguments);

}  // namespace twinpath::cli
