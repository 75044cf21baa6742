#include "tools/cli/commands.hpp"
#include "tools/cli/control_commands.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

// For each step: the check of the installed program, and then its start.
constexpr Duration kRestartTimeout = 2min;

Result<int> run_restart(const Arguments& arguments) {
    const Result<std::string> path = running_process(arguments);
    TWINPATH_TRY(path);
    TWINPATH_TRY(host::send_control_request(*path, {"restart"}, kRestartTimeout));
    // This one waits in the listener that the successor inherits.
    const Result<std::string> ready = host::send_control_request(*path, {"ready"}, kRestartTimeout);
    if (ready) {
        return 0;
    }
    if (ready.error().code == Errc::rejected || ready.error().code == Errc::timed_out) {
        return ready.error();
    }
    return Error{Errc::unreachable, "the process of " + quoted_text(*path) +
                                        " has ended while it restarted; see its log, and start it"};
}

}  // namespace

Command restart_command() {
    return {.name = "restart",
            .summary = "Let a running attach or target go on with the installed program",
            .usage = "[--control SOCKET]",
            .details =
                "The process keeps its ID and arguments, and reads its configuration again. "
                "Its users see a\npause and no error. If the installed program would not "
                "start, nothing changes.",
            .example = "twinpath restart",
            .options = {whom_to_ask_option()},
            .run = run_restart};
}

}  // namespace twinpath::cli
