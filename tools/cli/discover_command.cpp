#include <fmt/core.h>

#include <deque>
#include <future>

#include "tools/cli/commands.hpp"
#include "tools/monitor/status_text.hpp"
#include "tools/options/foreground.hpp"
#include "tools/options/initiator_options.hpp"
#include "tools/stack/status_json.hpp"
#include "tools/stack/survey_client.hpp"
#include "transport/io/log.hpp"

namespace twinpath::cli {
namespace {

void print_ids_of_channels(const srp::PortId& first, uint32_t channels) {
    for (uint32_t channel = 0; channel < channels; ++channel) {
        fmt::print("{}\n", initiator::initiator_id_of_channel(first, channel).to_string());
    }
}

Result<int> print_initiator_ids(const Arguments& arguments, stack::InitiatorOptions options) {
    std::vector<std::optional<srp::PortId>> of_attach;
    for (stack::PathSpec& path : std::exchange(options.paths, {})) {
        if (!of_attach.emplace_back(stack::ask_attach_for_id(path, options.hcas))) {
            // With an ID given, nothing is sent before the loop runs.
            path.target_id = srp::PortId{};
            options.paths.push_back(path);
        }
    }
    std::deque<srp::PortId> own;
    if (!options.paths.empty()) {
        const auto foreground = Foreground::start(arguments, "discover", log::Level::warning);
        TWINPATH_TRY(foreground);
        options.logs_in = false;
        const auto host = stack::InitiatorHost::create((*foreground)->loop(), options);
        TWINPATH_TRY(host);
        for (const initiator::PortalStatus& portal : (*host)->discovery().portals()) {
            own.push_back((*host)->initiator_id(portal.hca, portal.portal));
        }
    }
    for (const std::optional<srp::PortId>& id : of_attach) {
        print_ids_of_channels(id ? *id : own.front(), options.hcas.threads);
        if (!id) {
            own.pop_front();
        }
    }
    return 0;
}

// What the paths show, whichever process has their addresses.
struct Sightings {
    std::vector<std::string> statuses;
    std::vector<Error> problems;
    bool has_disk = false;
};

// Returns the paths that no attach has answered for.
std::vector<stack::PathSpec> ask_attaches(const stack::InitiatorOptions& options, Duration timeout,
                                          Sightings& seen) {
    // Together, so that paths that do not answer cost one timeout.
    std::vector<std::future<std::optional<stack::PathSurvey>>> answers;
    answers.reserve(options.paths.size());
    for (const stack::PathSpec& path : options.paths) {
        answers.push_back(std::async(stack::ask_attach_to_survey, path, options.hcas, timeout));
    }
    std::vector<stack::PathSpec> rest;
    for (size_t index = 0; index < answers.size(); ++index) {
        const std::optional<stack::PathSurvey> survey = answers[index].get();
        if (!survey) {
            rest.push_back(options.paths[index]);
            continue;
        }
        if (!survey->status.empty()) {
            seen.statuses.push_back(survey->status);
        }
        if (const std::optional<Error>& problem = survey->problem) {
            seen.problems.push_back(
                {problem->code,
                 fmt::format("path {},{}: {}", survey->local.to_string(),
                             options.paths[index].portal.to_string(), problem->message)});
        }
        seen.has_disk |= survey->disks > 0;
    }
    return rest;
}

Result<void> log_in(const Arguments& arguments, const stack::InitiatorOptions& options,
                    Duration timeout, Sightings& seen) {
    const auto foreground = Foreground::start(arguments, "discover", log::Level::warning);
    TWINPATH_TRY(foreground);
    const auto host = stack::InitiatorHost::create((*foreground)->loop(), options);
    TWINPATH_TRY(host);
    const Result<void> disk =
        (*host)->disks().wait_for_any(timeout, [&] { return (*foreground)->stop_requested(); });
    seen.statuses.push_back(stack::status_json(**host));
    if (disk) {
        seen.has_disk = true;
    } else {
        seen.problems.push_back(disk.error());
    }
    return {};
}

Result<int> report(const Sightings& seen) {
    if (seen.has_disk) {
        for (const Error& problem : seen.problems) {
            log::warning("{}", problem.message);
        }
        return 0;
    }
    Error all = seen.problems.front();
    for (const Error& problem : std::span(seen.problems).subspan(1)) {
        all.message += "\n" + problem.message;
    }
    return all;
}

Result<int> run_discover(const Arguments& arguments) {
    stack::InitiatorOptions options;
    TWINPATH_ASSIGN(options.paths, read_paths(arguments));
    TWINPATH_ASSIGN(options.multipath, read_tuning(arguments));
    TWINPATH_ASSIGN(options.hcas, read_hca_options(arguments));
    options.multipath.read_only = true;
    const Result<Duration> timeout = read_connect_timeout(arguments);
    TWINPATH_TRY(timeout);
    const Result<log::Level> level = read_log_level(arguments, log::Level::warning);
    TWINPATH_TRY(level);
    log::configure("discover", *level);
    if (arguments.has("print-ids")) {
        return print_initiator_ids(arguments, options);
    }

    Sightings seen;
    const std::vector<stack::PathSpec> paths = options.paths;
    options.paths = ask_attaches(options, *timeout, seen);
    if (!options.paths.empty()) {
        TWINPATH_TRY(log_in(arguments, options, *timeout, seen));
    }
    const std::string status = options.paths.size() == paths.size()
                                   ? seen.statuses.front()
                                   : stack::merge_statuses(seen.statuses, paths, options.hcas);
    const Result<std::string> text =
        arguments.has("json") ? status : monitor::discovery_text(status);
    TWINPATH_TRY(text);
    fmt::print("{}", *text);
    return report(seen);
}

}  // namespace

Command discover_command() {
    const Options own{{"json", "", "print JSON, as 'status --json' does"},
                      {"print-ids", "", "only print each path's initiator port ID, for an ACL"}};
    return {.name = "discover",
            .summary = "List a target's controllers and LUNs",
            .usage = "--path [LOCAL_IP,]TARGET_IP... [OPTION]...",
            .details =
                "It logs in as attach would. Where a running attach has the local address, it asks "
                "that.",
            .example = "twinpath discover --path 127.0.0.11,127.0.0.12",
            .options = path_options() + own + connection_options() + Foreground::options(),
            .run = run_discover};
}

}  // namespace twinpath::cli
