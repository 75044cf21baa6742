#pragma once

#include "tools/options/arguments.hpp"
#include "tools/stack/option_table.hpp"

// The options that attach, lab and discover share.
namespace twinpath::cli {

// `options` are among stack::all_options(). The others keep their defaults.
Result<stack::Settings> read_settings(const Arguments& arguments, const Options& options);

Options path_options();
Result<std::vector<stack::PathSpec>> read_paths(const Arguments& arguments);

Options connection_options();
Options tuning_options();
// Reads both kinds.
Result<mpio::Options> read_tuning(const Arguments& arguments);
Result<Duration> read_connect_timeout(const Arguments& arguments);

Options export_options();

}  // namespace twinpath::cli
