#include "tools/cli/control_commands.hpp"

#include <fmt/core.h>

#include "tools/cli/commands.hpp"
#include "tools/daemon/requests.hpp"
#include "tools/monitor/status_text.hpp"

namespace twinpath::cli {
namespace {

// Unmounting writes out all that the kernel has cached.
constexpr Duration kDetachTimeout = 10min;
// PREEMPT AND ABORT waits for the victim's commands.
constexpr Duration kReserveTimeout = 2min;

// The kind of process that takes this request, or nothing if both do.
std::string role_for(const std::string& request) {
    if (request == "lun") {
        return "target";
    }
    const bool is_initiators = request == "path" || request == "policy" || request == "reserve" ||
                               request == "detach" || request == "export";
    return is_initiators ? "attach" : "";
}

Result<int> print(const Result<std::string>& text) {
    TWINPATH_TRY(text);
    fmt::print("{}", *text);
    return 0;
}

// A command whose words the running process interprets.
Command forwarded(Command command, size_t min_words, size_t max_words) {
    command.options = {whom_to_ask_option()};
    command.takes_words = max_words > 0;
    command.run = [name = command.name, usage = command.usage, min_words,
                   max_words](const Arguments& arguments) -> Result<int> {
        host::Words request = arguments.words();
        if (request.size() < min_words || request.size() > max_words) {
            return wrong_usage(fmt::format("usage: twinpath {} {}", name, usage));
        }
        request.insert(request.begin(), name);
        return print(ask_running_process(arguments, request));
    };
    return command;
}

Result<int> run_status(const Arguments& arguments) {
    const Result<std::string> status = ask_running_process(arguments, {"status"});
    TWINPATH_TRY(status);
    return print(arguments.has("json") ? status : monitor::status_text(*status));
}

Result<int> run_detach(const Arguments& arguments) {
    const host::Words request = daemon::encode(daemon::Detach{arguments.has("force")});
    return print(ask_running_process(arguments, request, kDetachTimeout));
}

Result<int> run_reserve(const Arguments& arguments) {
    host::Words request{"reserve", arguments.value("disk").value_or("")};
    request.insert(request.end(), arguments.words().begin(), arguments.words().end());
    const Result<std::string> reply = ask_running_process(arguments, request, kReserveTimeout);
    TWINPATH_TRY(reply);
    return print(reply->empty() || arguments.has("json") ? reply
                                                         : monitor::reservation_text(*reply));
}

Command reserve_command() {
    return {.name = "reserve",
            .summary = "Use persistent reservations, on all of a disk's paths",
            .usage = "ACTION [OPTION]...",
            .details = R"(Actions:
  status | register KEY | unregister | acquire [TYPE] | release [TYPE] | clear
  preempt KEY [TYPE] | preempt-abort KEY [TYPE]
KEY is hex. TYPE is write-exclusive-registrants-only (default), write-exclusive-all-registrants,
exclusive-access-registrants-only or exclusive-access-all-registrants.)",
            .example = "twinpath reserve register 0xa1 && twinpath reserve acquire",
            .options = {{"disk", "LUN|WWID", "the disk (default: the one that attach chose)"},
                        {"json", "", "print the status as JSON"},
                        whom_to_ask_option()},
            .takes_words = true,
            .run = run_reserve};
}

Command fault_command() {
    return {.name = "fault",
            .summary = "Break a link or a target on purpose",
            .usage = "HCA|all|any|target KIND [VALUE] [for TIME]",
            .details = R"(For an HCA, most also with "in" or "out" for one direction, and "seed N":
  down | cut | loss P% | delay TIME [jitter TIME] | reorder P% | duplicate P% | corrupt P%
  bandwidth SIZE | drop-large SIZE | flap TIME | hold | release | qp-error | remove | clear
For "target", in lab or on a target's control socket, each also with "lun N" or "port N":
  hold-write [count N] | release | lose-write [count N] | slow TIME | medium-error | busy
  starve-credits | logout | clear
  alua optimized|non-optimized|standby|unavailable|transitioning [after TIME]
For lab's own target: freeze | crash | restart)",
            .example = "twinpath fault hca0 loss 1% for 10s"};
}

Command path_command() {
    return {
        .name = "path",
        .summary = "Add, remove, fail or tune a path",
        .usage = "add [LOCAL_IP,]TARGET_IP[:PORT] | remove|fail|reinstate PATH | set PATH KEY=N...",
        .details =
            "PATH is an ID from status, an HCA's name, or [LOCAL_IP,]TARGET_IP. An HCA comes "
            "with its\nfirst path and goes with its last. KEY is priority or weight.",
        .example = "twinpath path fail hca0"};
}

}  // namespace

Option whom_to_ask_option() {
    return {"control", "SOCKET",
            "whom to ask (default: $TWINPATH_CONTROL, or the only one running)"};
}

Result<std::string> running_process(const Arguments& arguments, const std::string& role) {
    return arguments.has("control") ? *arguments.value("control") : host::find_control_path(role);
}

Result<std::string> ask_running_process(const Arguments& arguments, const host::Words& request,
                                        Duration timeout) {
    const Result<std::string> path = running_process(arguments, role_for(request.front()));
    TWINPATH_TRY(path);
    return host::send_control_request(*path, request, timeout);
}

std::vector<Command> control_commands() {
    constexpr size_t kManyWords = 16;
    return {
        {.name = "status",
         .summary = "Show disks and paths, or a target's LUNs and channels",
         .usage = "[--json]",
         .example = "twinpath status --json",
         .options = {{"json", "", "print JSON"}, whom_to_ask_option()},
         .run = run_status},
        forwarded(fault_command(), 2, kManyWords),
        forwarded(path_command(), 2, kManyWords),
        forwarded({.name = "policy",
                   .summary = "Change how I/O is spread over paths",
                   .usage = "service-time|round-robin|least-queue|least-bytes|weighted|failover",
                   .example = "twinpath policy round-robin"},
                  1, 1),
        forwarded({.name = "rescan",
                   .summary = "Look again for controllers, LUNs and sizes",
                   .usage = "[--control SOCKET]",
                   .example = "twinpath rescan"},
                  0, 0),
        forwarded({.name = "lun",
                   .summary = "Add, remove or grow a LUN of a running target",
                   .usage = "add N FILE|mem:SIZE | remove N | resize N SIZE",
                   .example = "twinpath lun add 1 mem:1G"},
                  2, 3),
        reserve_command(),
        {.name = "detach",
         .summary = "Unmount, flush and stop",
         .usage = "[--force]",
         .details = "Unless nobody uses the disk and all its data can be written and flushed, it "
                    "refuses, and the\ndisk stays in service. If data may have been lost, it says "
                    "so and exits with 1.",
         .example = "twinpath detach",
         .options = {{"force", "", "never refuse; data that cannot be written is lost"},
                     whom_to_ask_option()},
         .run = run_detach}};
}

}  // namespace twinpath::cli
