#pragma once

#include "tools/daemon/front_ends.hpp"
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
// Also checks that this machine can provide them.
Result<daemon::ExportOptions> read_exports(const Arguments& arguments);

}  // namespace twinpath::cli
