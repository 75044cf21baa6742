#include "tools/cli/attachment_options.hpp"

#include "tools/export/nbd/server.hpp"
#include "tools/lab/scenario_files.hpp"
#include "tools/options/export_options.hpp"
#include "tools/options/foreground.hpp"
#include "tools/options/initiator_options.hpp"

namespace twinpath::cli {

Result<AttachmentOptions> AttachmentOptions::read(const Arguments& arguments) {
    AttachmentOptions options{.command = arguments.value("run")};
    TWINPATH_ASSIGN(options.daemon.initiator.multipath, read_tuning(arguments));
    TWINPATH_ASSIGN(options.daemon.connect_timeout, read_connect_timeout(arguments));
    TWINPATH_ASSIGN(options.daemon.chosen, read_export_spec(arguments));
    TWINPATH_ASSIGN(options.daemon.listed, read_listed_exports(arguments));
    options.daemon.nbd_socket = arguments.value("nbd");
    if (options.daemon.nbd_socket) {
        TWINPATH_TRY(exports::check_nbd_socket_name(*options.daemon.nbd_socket));
    }
    TWINPATH_ASSIGN(options.daemon.control_path, own_control_path(arguments, "attach"));
    TWINPATH_ASSIGN(options.experiment, read_experiment_options(arguments));
    options.daemon.is_transient = options.command || options.experiment.is_recorded();
    return options;
}

Options experiment_options() {
    return {{"scenario", "FILE|NAME",
             "break things on a schedule, and fail if an expectation does; 'twinpath lab "
             "--list-scenarios' has the names"},
            {"seed", "N", "for the random choices of the scenario and of link faults"},
            {"report", "FILE...", "at the end, write a report: .html, .json or .xml (JUnit)"}};
}

Result<lab::ExperimentOptions> read_scenario_options(const Arguments& arguments) {
    lab::ExperimentOptions experiment{.seed = lab::pick_seed()};
    TWINPATH_TRY(arguments.read("seed", emu::parse_seed, experiment.seed));
    const auto load = [](std::string_view name) { return lab::load_scenario(std::string(name)); };
    TWINPATH_TRY(arguments.read("scenario", load, experiment.scenario));
    return experiment;
}

Result<lab::ExperimentOptions> read_experiment_options(const Arguments& arguments) {
    Result<lab::ExperimentOptions> experiment = read_scenario_options(arguments);
    TWINPATH_TRY(experiment);
    TWINPATH_TRY(arguments.for_each("report", lab::ReportFile::prepare, [&](lab::ReportFile file) {
        experiment->reports.push_back(std::move(file));
    }));
    return experiment;
}

Result<void> fit_scenario(AttachmentOptions& options, const lab::Rig& rig) {
    std::optional<lab::Scenario>& scenario = options.experiment.scenario;
    return scenario ? lab::fit_to_rig_and_warn(*scenario, rig) : Result<void>();
}

}  // namespace twinpath::cli
