#pragma once

#include "tools/cli/foreground.hpp"
#include "tools/cli/initiator_options.hpp"
#include "tools/lab/experiment.hpp"

namespace twinpath::cli {

struct AttachmentOptions {
    // All but the paths and the state directory.
    static Result<AttachmentOptions> read(const Arguments& arguments);

    host::InitiatorOptions initiator;
    host::ExportOptions exports;
    Duration connect_timeout{};
    std::string disk;
    std::string control_path;
    std::optional<std::string> command;
    std::vector<std::string> environment;  // for the command, beyond what every attach gives it
    lab::ExperimentOptions experiment;
    std::set<uint32_t> scratch_luns;  // which `twinpath check` may overwrite unasked
};

// --scenario, --seed and --report
Options experiment_options();
// Refuses a scenario that asks for what the rig lacks.
Result<void> fit_scenario(AttachmentOptions& options, const lab::Rig& rig);

// The life of attach, and of lab's initiator: connect, export, serve, stop. Gives the exit status.
Result<int> run_attachment(Foreground& foreground, AttachmentOptions options);

}  // namespace twinpath::cli
