#include "tools/cli/target_command.hpp"

#include <fmt/core.h>

#include "tools/cli/commands.hpp"
#include "tools/common/service_manager.hpp"
#include "tools/host/value_parsers.hpp"
#include "tools/options/foreground.hpp"
#include "tools/stack/specs.hpp"
#include "tools/target/host/target_process.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {
namespace {

Result<verbs::Guid> parse_guid(std::string_view text) {
    const Result<srp::PortId> id = stack::parse_target_id(text);
    if (!id || id->extension != to_underlying(id->guid) || id->extension == 0) {
        return wrong_usage(quoted_text(text) + " is not a GUID; give 16 hex digits, not all 0");
    }
    return id->guid;
}

Result<void> read_limits(const Arguments& arguments, target::TargetOptions& options) {
    target::PortLimits& limits = options.limits;
    limits.immediate_data = !arguments.has("no-immediate-data");
    TWINPATH_TRY(arguments.read("request-limit", host::number_in(1, target::kMaxRequestLimit),
                                limits.request_limit));
    TWINPATH_TRY(arguments.read("max-iu", host::size_in(target::kMinIuSize, target::kMaxIuSize),
                                limits.max_initiator_iu));
    TWINPATH_TRY(arguments.read("max-transfer",
                                host::size_in(target::kMinTransferLimit, target::kMaxTransferLimit),
                                limits.max_transfer));
    TWINPATH_TRY(arguments.read("max-channels-per-peer", host::number_in(1, options.max_channels),
                                options.max_channels_per_peer));
    TWINPATH_TRY(arguments.read("buffer-memory", host::size_in(target::kMaxTransferLimit, 2 * kGiB),
                                options.buffer_memory));
    options.buffer_memory_per_peer =
        std::min(options.buffer_memory_per_peer, options.buffer_memory);
    return {};
}

Result<int> run_target(const Arguments& arguments) {
    Result<target::TargetHostOptions> options = read_target_options(arguments);
    TWINPATH_TRY(options);
    const auto foreground = Foreground::start(arguments, "target");
    TWINPATH_TRY(foreground);
    EventLoop& loop = (*foreground)->loop();
    options->hcas = (*foreground)->hca_options();

    const Result<std::string> control_path = own_control_path(arguments, "target");
    TWINPATH_TRY(control_path);
    const auto process = target::TargetProcess::start(loop, *options, *control_path);
    TWINPATH_TRY(process);

    if ((*process)->is_successor()) {
        log::info("restarted, as version {}", TWINPATH_VERSION);
    } else {
        announce(stdout, fmt::format("ready target-id={} port={} control={}",
                                     (*process)->host().target().port_id().to_string(),
                                     options->service_port, *control_path));
    }
    tools::notify_service_manager("READY=1");
    TWINPATH_TRY((*process)->serve_until([&] { return (*foreground)->stop_requested(); }));
    return 0;
}

}  // namespace

Result<std::vector<target::LunSpec>> read_luns(const Arguments& arguments) {
    std::vector<target::LunSpec> luns;
    target::LunSpec defaults{.options = {.read_only = arguments.has("read-only")}};
    TWINPATH_TRY(arguments.read("size", parse_size, defaults.size));
    TWINPATH_TRY(
        arguments.read("block-size", target::parse_block_size, defaults.options.block_size));
    TWINPATH_TRY(arguments.for_each(
        "lun",
        [&](std::string_view text) -> Result<target::LunSpec> {
            Result<target::LunSpec> lun = target::LunSpec::parse(text, defaults);
            if (lun && lun->wwid &&
                std::ranges::count(luns, lun->wwid, &target::LunSpec::wwid) > 0) {
                return wrong_usage("two LUNs have the WWID " + lun->wwid->as_shown() +
                                   "; give each its own");
            }
            return lun;
        },
        [&](const target::LunSpec& lun) { luns.push_back(lun); }));
    if (const Result<void> numbered = target::number_luns(luns); !numbered) {
        return wrong_usage(numbered.error().message);
    }
    return luns;
}

Result<target::TargetHostOptions> read_target_options(const Arguments& arguments) {
    if (!arguments.has("listen") || !arguments.has("lun")) {
        return wrong_usage("a target needs --listen IP and --lun FILE|mem:SIZE");
    }
    target::TargetHostOptions options;
    TWINPATH_TRY(arguments.for_each("listen", IpAddress::parse, [&](const IpAddress& address) {
        if (std::ranges::count(options.addresses, address) == 0) {
            options.addresses.push_back(address);
        }
    }));
    uint32_t port = options.service_port;
    TWINPATH_TRY(arguments.read("port", host::number_in(1, UINT16_MAX), port));
    options.service_port = static_cast<uint16_t>(port);

    TWINPATH_ASSIGN(options.luns, read_luns(arguments));
    TWINPATH_TRY(arguments.read("guid", parse_guid, options.target.guid));
    TWINPATH_TRY(
        arguments.apply("allow", std::bind_front(&target::Admission::allow, &options.admission)));
    TWINPATH_TRY(arguments.apply(
        "allow-user", std::bind_front(&target::Admission::allow_user, &options.admission)));
    options.is_read_only = arguments.has("read-only");
    options.state = {arguments.value("state-dir"), arguments.value("scratch-dir")};
    TWINPATH_TRY(read_limits(arguments, options.target));
    return options;
}

Result<void> check_target_options(const Arguments& arguments) {
    Result<target::TargetHostOptions> options = read_target_options(arguments);
    TWINPATH_TRY(options);
    if (!host::is_program_check()) {
        return {};
    }
    // What it prints is shown as the reason for a refusal.
    log::configure("target", log::Level::off);
    TWINPATH_ASSIGN(options->hcas, read_hca_options(arguments));
    return target::TargetProcess::check_succession(*options);
}

Options lun_options() {
    return {
        {"lun", "FILE|mem:SIZE...",
         "the next LUN, from 0: a file, a block device or memory. May be followed by ,size=SIZE "
         ",block-size=N ,read-only ,wwid=WWID ,number=N or, for only some hosts, ,allow=IP|ID..."},
        {"size", "SIZE", "create a missing file with this size, unless it has been served before"},
        {"block-size", "N", "512 (default) or 4096"}};
}

Command target_command() {
    const Options own{
        {"listen", "IP...", "serve on this address, with an HCA of its own"},
        {"port", "N", "the service port (5555); packets always use UDP 4791"},
        {"read-only", "", "refuse writes to every LUN"},
        {"allow", "IP|ID|any...",
         "admit only these addresses, and only these initiator port IDs (default: only this host)"},
        {"allow-user", "USER|any...",
         "admit this user of this host, beside root and the target's own"},
        {"state-dir", "DIR",
         "where to keep reservations, changes of LUNs, and what is known of each image"},
        {"scratch-dir", "DIR",
         "for a throwaway target: keep reservations only here, and ignore earlier ones"},
        {"guid", "GUID", "the controller's GUID (default: from the first address and the port)"},
        {"request-limit", "N", "commands in flight on a channel (128)"},
        {"max-iu", "SIZE", "the largest command, with its immediate data (8276)"},
        {"no-immediate-data", "", "fetch all write data by RDMA READ"},
        {"max-transfer", "SIZE", "the most data in one command (1M, at most 8M)"},
        {"max-channels-per-peer", "N", "channels from one address (64)"},
        {"buffer-memory", "SIZE", "for data in flight (256M, of which a peer gets at most 64M)"},
        control_option()};
    return {.name = "target",
            .summary = "Serve LUNs over SRP",
            .usage = "--listen IP... --lun FILE|mem:SIZE... [OPTION]...",
            .details =
                "Other hosts need --allow, and other users of this host --allow-user. SRP has "
                "no\nauthentication or encryption: listen only on networks you trust.",
            .example =
                "twinpath target --listen 127.0.0.12 --listen 127.0.1.12 --lun disk.img --size 1G",
            .options = lun_options() + own + Foreground::options(),
            .run = run_target};
}

}  // namespace twinpath::cli
