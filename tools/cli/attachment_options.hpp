#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tools/daemon/options.hpp"
#include "tools/lab/experiment.hpp"
#include "tools/lab/rig.hpp"
#include "tools/options/arguments.hpp"
#include "tools/stack/initiator_host.hpp"

namespace twinpath::cli {

struct AttachmentOptions {
    // All but the paths and the state directory.
    static Result<AttachmentOptions> read(const Arguments& arguments);

    daemon::Options daemon;
    std::optional<std::string> command;
    std::vector<std::string> environment;  // for the command, beyond what every attach gives it
    lab::ExperimentOptions experiment;
    std::set<uint32_t> scratch_luns;  // which `twinpath check` may overwrite unasked
};

// --scenario, --seed and --report
Options experiment_options();
// The first two of those. It opens no file but the scenario.
Result<lab::ExperimentOptions> read_scenario_options(const Arguments& arguments);
// The same, and --report.
Result<lab::ExperimentOptions> read_experiment_options(const Arguments& arguments);
// Refuses a scenario that asks for what the rig lacks.
Result<void> fit_scenario(AttachmentOptions& options, const lab::Rig& rig);

}  // namespace twinpath::cli
