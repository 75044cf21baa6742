#include <fmt/core.h>

#include "hca_emu/link/host_interface.hpp"
#include "hca_emu/link/roce_socket.hpp"
#include "hca_emu/wire/ip_headers.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/subnet_check.hpp"
#include "tools/host/directories.hpp"
#include "tools/monitor/machine_checks.hpp"
#include "tools/monitor/roce_adapter_check.hpp"
#include "tools/options/foreground.hpp"
#include "tools/options/initiator_options.hpp"
#include "tools/stack/survey_client.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

using monitor::Finding;
using monitor::Health;

Finding check_directory(const std::string& name, const Result<std::string>& directory) {
    return directory ? Finding{name, Health::ok, printable(*directory)}
                     : Finding::of(name, Health::failure, directory.error());
}

bool uses_udp_socket(const host::HcaSetOptions& hcas) {
    return hcas.provider == host::Provider::emulated && hcas.link == host::LinkKind::roce;
}

std::optional<Finding> check_adapter(const stack::PathSpec& path, const host::HcaSetOptions& hcas) {
    const Result<IpAddress> local =
        path.follows_route ? stack::local_address_for(path.portal.address, hcas) : path.local;
    if (!local || !uses_udp_socket(hcas)) {
        return std::nullopt;
    }
    const Result<emu::HostInterface> interface = emu::HostInterface::find(*local);
    return interface ? monitor::check_roce_adapter(interface->name) : std::nullopt;
}

// Sends nothing.
Result<verbs::Mtu> mtu_of_route(const stack::PathSpec& path) {
    const Result<emu::RoceSocket> socket =
        host::take_udp_port(host::Phase::starting, {path.local, emu::kRoceUdpPort},
                            [&] { return emu::RoceSocket::open(path.local, 64 * kKiB); });
    TWINPATH_TRY(socket);
    return socket->route_mtu(path.portal.address);
}

Finding mtu_finding(const std::string& name, uint32_t works, std::optional<uint32_t> expected) {
    if (expected && works < *expected) {
        return {
            "MTU of " + name, Health::warning,
            fmt::format("the route promises packets of {} bytes, but only {} get through",
                        *expected, works),
            fmt::format("set the same MTU on both hosts and every switch, or use --mtu {}", works)};
    }
    const bool is_largest = works >= to_underlying(verbs::Mtu::b4096);
    return {"MTU of " + name, Health::ok, fmt::format("packets of {} bytes get through", works),
            is_largest ? "" : "for more speed, give the whole route an MTU of 4200 or more"};
}

std::vector<Finding> findings_of(const std::string& name, const stack::PathSurvey& survey) {
    if (survey.problem) {
        return {Finding::of("path " + name, Health::failure, *survey.problem)};
    }
    return {{"path " + name, Health::ok,
             fmt::format("logged in through the attach in process {}; disks: {}", survey.process,
                         survey.disks)},
            mtu_finding(name, survey.mtu.value_or(0), survey.expected_mtu)};
}

// Logs in through this path alone, as discover does.
std::vector<Finding> check_path(Foreground& foreground, stack::InitiatorOptions options,
                                stack::PathSpec path, Duration timeout) {
    if (path.follows_route) {
        const Result<IpAddress> local = stack::local_address_for(path.portal.address, options.hcas);
        if (!local) {
            return {Finding::of("path " + path.portal.to_string(), Health::failure, local.error())};
        }
        path.local = *local;
    }
    const std::string name = path.local.to_string() + "," + path.portal.to_string();
    if (const auto survey = stack::ask_attach_to_survey(path, options.hcas, timeout)) {
        return findings_of(name, *survey);
    }
    const auto failure = [&](const Error& error) -> std::vector<Finding> {
        const Health health = error.code == Errc::in_use ? Health::warning : Health::failure;
        return {Finding::of("path " + name, health, error)};
    };
    std::optional<uint32_t> expected_mtu;
    if (uses_udp_socket(options.hcas)) {
        const Result<verbs::Mtu> route = mtu_of_route(path);
        if (!route) {
            return failure(route.error());
        }
        expected_mtu = to_underlying(std::min(*route, options.multipath.session.channel.max_mtu));
    }
    options.paths = {path};
    const auto host = stack::InitiatorHost::create(foreground.loop(), options);
    if (!host) {
        return failure(host.error());
    }
    const Result<void> disk =
        (*host)->disks().wait_for_any(timeout, [&] { return foreground.stop_requested(); });
    if (!disk) {
        Error error = disk.error();
        // The host names the path in its own way.
        error.message.erase(0,
                            error.message.starts_with("path ") ? error.message.find(": ") + 2 : 0);
        return failure(error);
    }
    std::vector<Finding> findings{
        {"path " + name, Health::ok,
         fmt::format("logged in; disks: {}", (*host)->multipath().disks().size())}};
    for (const auto& monitored : (*host)->multipath().paths()) {
        if (monitored->path->is_active()) {
            const verbs::Mtu mtu = monitored->path->session().channel().queue_pair_status().mtu;
            findings.push_back(mtu_finding(name, to_underlying(mtu), expected_mtu));
            break;
        }
    }
    return findings;
}

Result<std::vector<Finding>> check_paths(const Arguments& arguments) {
    if (!arguments.has("path")) {
        return std::vector<Finding>{
            {"paths", Health::skipped, "MTU and reachability were not tried",
             "give --path [LOCAL_IP,]TARGET_IP, or --config with attach's file"}};
    }
    const Result<std::vector<stack::PathSpec>> paths = read_paths(arguments);
    TWINPATH_TRY(paths);
    stack::InitiatorOptions options;
    TWINPATH_ASSIGN(options.multipath, read_tuning(arguments));
    options.multipath.read_only = true;
    const Result<Duration> timeout = read_connect_timeout(arguments);
    TWINPATH_TRY(timeout);
    const auto foreground = Foreground::start(arguments, "doctor", log::Level::off);
    if (!foreground && !EventLoop::create()) {
        return std::vector<Finding>{
            {"paths", Health::skipped, "they cannot be tried until that is mended"}};
    }
    TWINPATH_TRY(foreground);
    options.hcas = (*foreground)->hca_options();
    std::vector<Finding> findings;
    for (const stack::PathSpec& path : *paths) {
        std::ranges::move(check_path(**foreground, options, path, *timeout),
                          std::back_inserter(findings));
        if (std::optional<Finding> adapter = check_adapter(path, options.hcas)) {
            findings.push_back(*std::move(adapter));
        }
        if (std::optional<Finding> subnet = check_shared_subnet(path.local)) {
            findings.push_back(*std::move(subnet));
        }
    }
    return findings;
}

Result<int> run_doctor(const Arguments& arguments) {
    const Result<std::vector<Finding>> of_paths = check_paths(arguments);
    TWINPATH_TRY(of_paths);
    std::vector<Finding> findings = monitor::check_machine();
    findings.push_back(check_directory("socket directory", host::runtime_directory()));
    findings.push_back(check_directory("state directory", host::state_directory()));
    findings.insert(findings.end(), of_paths->begin(), of_paths->end());
    fmt::print("{}", arguments.has("json")
                         ? monitor::findings_json(findings)
                         : monitor::findings_text(findings, log::takes_colour(STDOUT_FILENO)));
    return std::ranges::count(findings, Health::failure, &Finding::health) == 0 ? 0 : 1;
}

}  // namespace

Command doctor_command() {
    Options transport = Foreground::options();
    // Those in attach's file are attach's: a capture would overwrite its own.
    std::erase_if(transport, [](const Option& option) {
        return option.name != "provider" && option.name != "link";
    });
    const Options own{{"config", "FILE", "take the paths from attach's configuration"},
                      {"json", "", "print JSON"}};
    return {.name = "doctor",
            .summary = "Check this machine and its paths, and say what to mend",
            .usage = "[--path [LOCAL_IP,]TARGET_IP]... [OPTION]...",
            .details =
                "It logs in through each path, and writes nothing. The exit status is 1 if a check "
                "fails.",
            .example = "twinpath doctor --path 127.0.0.11,127.0.0.12",
            .options = path_options() + own + connection_options() + transport,
            .ignored_in_config = attach_command().options,
            .run = run_doctor};
}

}  // namespace twinpath::cli
