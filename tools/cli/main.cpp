#include <fmt/core.h>

#include <csignal>

#include "tools/cli/commands.hpp"
#include "tools/cli/configurable.hpp"
#include "tools/cli/report_guard.hpp"
#include "tools/common/service_manager.hpp"
#include "tools/export/roles.hpp"
#include "tools/host/reexec.hpp"
#include "transport/io/log.hpp"
#include "transport/io/spelling.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

std::vector<Command> all_commands() {
    std::vector<Command> commands{configurable(lab_command()),
                                  configurable(target_command()),
                                  configurable(attach_command()),
                                  discover_command(),
                                  doctor_command(),
                                  hca_command(),
                                  check_command(),
                                  sim_command()};
    commands.push_back(exec_command());
    commands.push_back(export_command());
    std::ranges::move(control_commands(), std::back_inserter(commands));
    commands.push_back(restart_command());
    std::ranges::move(monitor_commands(), std::back_inserter(commands));
    return commands;
}

std::string overview(const std::vector<Command>& commands) {
    std::string text =
        "Twinpath attaches SCSI disks over SRP, through several paths.\n\n"
        "Usage: twinpath COMMAND [OPTION]...\n\n";
    for (const Command& command : commands) {
        text += fmt::format("  {:<10}{}\n", command.name, command.summary);
    }
    return text + "\nEach command has --help. To try it:  twinpath lab --run 'twinpath status'\n";
}

Result<int> run(std::vector<std::string> words) {
    const std::vector<Command> commands = all_commands();
    if (words.empty()) {
        fmt::print(stderr, "{}", overview(commands));
        return kWrongUsage;
    }
    if (words.size() == 2 && words.front() == "help") {
        words = {words.back(), "--help"};
    }
    const std::string name = words.front();
    if (name == "--help" || name == "-h" || name == "help") {
        fmt::print("{}", overview(commands));
        return 0;
    }
    if (name == "--version") {
        fmt::print("twinpath {}\n", TWINPATH_VERSION);
        return 0;
    }
    const auto command = std::ranges::find(commands, name, &Command::name);
    if (command == commands.end()) {
        std::vector<std::string> names;
        std::ranges::transform(commands, std::back_inserter(names), &Command::name);
        const std::string hint = did_you_mean(name, names);
        return wrong_usage(quoted_text(name) + " is not a command" +
                           (hint.empty() ? "; see 'twinpath --help'" : hint));
    }
    const Result<Arguments> arguments = command->parse({words.begin() + 1, words.end()});
    if (!arguments) {
        fail_reports_named_in(*command, words, arguments.error());
        return arguments.error();
    }
    if (arguments->has("help")) {
        fmt::print("{}", command->help());
        return 0;
    }
    return command->run(*arguments);
}

void report(std::string_view message) {
    while (!message.empty()) {
        const std::string_view line = message.substr(0, message.find('\n'));
        std::fprintf(stderr, "twinpath: %s\n", printable(line).c_str());
        message.remove_prefix(std::min(line.size() + 1, message.size()));
    }
}

}  // namespace
}  // namespace twinpath::cli

int main(int argc, char** argv) try {
    using namespace twinpath;
    // Both then show as errors of the call that caused them.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    if (const std::optional<int> status = exports::play_role(argc > 0 ? argv[0] : "")) {
        return *status;
    }
    host::remember_invocation(argc, argv);
    tools::adopt_service_manager();
    const Result<int> status = cli::run(host::arguments_in_force());
    log::flush();
    if (!status) {
        host::fall_back(status.error());
        cli::report(status.error().message);
        return status.error().code == Errc::invalid_argument ? cli::kWrongUsage : cli::kFailure;
    }
    if (std::fflush(stdout) != 0 && errno != EPIPE) {
        cli::report(system_error(errno, "cannot write the output").message);
        return cli::kFailure;
    }
    return *status;
} catch (const std::exception& error) {
    std::fprintf(stderr, "twinpath: %s\n", error.what());
    return twinpath::cli::kFailure;
}
