#include <fmt/core.h>

#include "tools/cli/commands.hpp"
#include "tools/monitor/status_text.hpp"
#include "tools/options/foreground.hpp"
#include "tools/options/initiator_options.hpp"
#include "tools/stack/status_json.hpp"
#include "transport/io/log.hpp"

namespace twinpath::cli {
namespace {

void print_initiator_ids(const stack::InitiatorHost& host) {
    for (const initiator::PortalStatus& portal : host.discovery().portals()) {
        const srp::PortId first = host.initiator_id(portal.hca, portal.portal);
        for (uint32_t channel = 0; channel < host.multipath().options().channels; ++channel) {
            fmt::print("{}\n", initiator::initiator_id_of_channel(first, channel).to_string());
        }
    }
}

Result<int> run_discover(const Arguments& arguments) {
    stack::InitiatorOptions options;
    TWINPATH_ASSIGN(options.paths, read_paths(arguments));
    TWINPATH_ASSIGN(options.multipath, read_tuning(arguments));
    options.multipath.read_only = true;
    const Result<Duration> timeout = read_connect_timeout(arguments);
    TWINPATH_TRY(timeout);
    const auto foreground = Foreground::start(arguments, "discover", log::Level::warning);
    TWINPATH_TRY(foreground);
    options.hcas = (*foreground)->hca_options();

    if (arguments.has("print-ids")) {
        options.logs_in = false;
        // With an ID given, nothing is sent before the loop runs.
        for (stack::PathSpec& path : options.paths) {
            path.target_id = srp::PortId{};
        }
    }
    const auto host = stack::InitiatorHost::create((*foreground)->loop(), options);
    TWINPATH_TRY(host);
    if (arguments.has("print-ids")) {
        print_initiator_ids(**host);
        return 0;
    }

    const Result<void> disk =
        (*host)->disks().wait_for_any(*timeout, [&] { return (*foreground)->stop_requested(); });
    const std::string status = stack::status_json(**host);
    const Result<std::string> text =
        arguments.has("json") ? status : monitor::discovery_text(status);
    TWINPATH_TRY(text);
    fmt::print("{}", *text);
    TWINPATH_TRY(disk);
    return 0;
}

}  // namespace

Command discover_command() {
    const Options own{{"json", "", "print JSON, as 'status --json' does"},
                      {"print-ids", "", "only print each path's initiator port ID, for an ACL"}};
    return {
        .name = "discover",
        .summary = "List a target's controllers and LUNs",
        .usage = "--path [LOCAL_IP,]TARGET_IP... [OPTION]...",
        .details = "It logs in as attach would. For paths that are attached, use status instead.",
        .example = "twinpath discover --path 127.0.0.11,127.0.0.12",
        .options = path_options() + own + connection_options() + Foreground::options(),
        .run = run_discover};
}

}  // namespace twinpath::cli
