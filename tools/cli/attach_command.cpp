#include "tools/cli/attachment.hpp"
#include "tools/cli/commands.hpp"
#include "tools/host/directories.hpp"

namespace twinpath::cli {
namespace {

Result<int> run_attach(const Arguments& arguments) {
    const Result<std::vector<host::PathSpec>> paths = read_paths(arguments);
    TWINPATH_TRY(paths);
    Result<AttachmentOptions> options = AttachmentOptions::read(arguments);
    TWINPATH_TRY(options);
    if (!options->exports.nbd_socket && !options->exports.needs_kernel_disk()) {
        return wrong_usage("say how to export the disk: --nbd SOCKET, --block or --mount DIR");
    }
    options->initiator.paths = *paths;
    const std::optional<std::string> state_dir = arguments.value("state-dir");
    TWINPATH_ASSIGN(options->initiator.state_directory,
                    state_dir ? host::private_directory(*state_dir) : host::state_directory());
    const auto foreground = Foreground::start(arguments, "attach");
    TWINPATH_TRY(foreground);
    return run_attachment(**foreground, *std::move(options));
}

}  // namespace

Command attach_command() {
    const Options own{{"state-dir", "DIR", "where to note what the next attach must fence"},
                      control_option()};
    return {.name = "attach",
            .summary = "Attach a target's disks through one or more paths",
            .usage = "--path LOCAL_IP,TARGET_IP... --nbd SOCKET|--block|--mount DIR [OPTION]...",
            .example =
                "twinpath attach --path 127.0.0.11,127.0.0.12 --path 127.0.1.11,127.0.1.12 "
                "--nbd disk.sock",
            .options = path_options() + export_options() + tuning_options() + connection_options() +
                       own + Foreground::options(),
            .run = run_attach};
}

}  // namespace twinpath::cli
