#include "tools/cli/attachment.hpp"
#include "tools/cli/commands.hpp"
#include "tools/options/initiator_options.hpp"

namespace twinpath::cli {
namespace {

Result<int> run_attach(const Arguments& arguments) {
    const Result<std::vector<stack::PathSpec>> paths = read_paths(arguments);
    TWINPATH_TRY(paths);
    Result<AttachmentOptions> options = AttachmentOptions::read(arguments);
    TWINPATH_TRY(options);
    if (!options->daemon.nbd_socket && options->daemon.all_exports().empty()) {
        return wrong_usage(
            "say how to export the disk: --nbd SOCKET, --block, --mount DIR or --file PATH");
    }
    options->daemon.initiator.paths = *paths;
    stack::Settings settings;
    TWINPATH_ASSIGN(settings,
                    read_settings(arguments, stack::options_of(stack::OptionGroup::state)));
    TWINPATH_TRY(settings.open_state_directory());
    options->daemon.initiator.state_directory = settings.initiator.state_directory;
    const auto foreground = Foreground::start(arguments, "attach");
    TWINPATH_TRY(foreground);
    std::set<IpAddress> hcas;
    stack::follow_routes(options->daemon.initiator.paths, (*foreground)->hca_options());
    for (const stack::PathSpec& path : options->daemon.initiator.paths) {
        if (!path.lacks_route()) {
            hcas.insert(path.local);
        }
    }
    options->experiment.target.control_path = arguments.value("target-control");
    TWINPATH_TRY(fit_scenario(
        *options,
        {.hcas = hcas.size(),
         .has_emulated_hcas = (*foreground)->hca_options().provider == host::Provider::emulated,
         .has_target_control = arguments.has("target-control")}));
    return run_attachment(**foreground, *std::move(options));
}

}  // namespace

Command attach_command() {
    const Options own{
        {"target-control", "SOCKET", "the control socket of a Twinpath target, for its faults"},
        control_option()};
    return {.name = "attach",
            .summary = "Attach a target's disks through one or more paths",
            .usage =
                "--path [LOCAL_IP,]TARGET_IP... --nbd SOCKET|--block|--mount DIR|--file PATH "
                "[OPTION]...",
            .example =
                "twinpath attach --path 127.0.0.11,127.0.0.12 --path 127.0.1.11,127.0.1.12 "
                "--nbd disk.sock",
            .options = path_options() + export_options() + tuning_options() + connection_options() +
                       experiment_options() + stack::options_of(stack::OptionGroup::state) + own +
                       Foreground::options(),
            .run = run_attach};
}

}  // namespace twinpath::cli
