#pragma once

#include "tools/options/arguments.hpp"

// Whatever becomes of a run, the files of --report tell of that run and of no earlier one.
namespace twinpath::cli {

// The reports say "failed" from before `run` starts until it writes its own. If it ends without
// having done so, they say why.
Result<int> run_guarding_reports(const Arguments& arguments,
                                 const std::function<Result<int>()>& run);

// For a command line or a configuration that cannot be parsed.
void fail_reports_named_in(const Command& command, std::span<const std::string> words,
                           const Error& error);

}  // namespace twinpath::cli
