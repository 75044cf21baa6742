#include "tools/options/initiator_options.hpp"

#include <bit>

#include "tools/options/export_options.hpp"
#include "tools/options/value_parsers.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {
namespace {

constexpr size_t kMaxPaths = 256;
constexpr uint32_t kMaxQueueDepth = 1024;

Result<verbs::Mtu> parse_mtu(std::string_view text) {
    const Result<uint32_t> size = size_in(256, 4096)(text);
    if (!size || !std::has_single_bit(*size)) {
        return wrong_usage(quoted_text(text) +
                           " is not a RoCE MTU; choose 256, 512, 1024 (which "
                           "fits a 1500-byte link), 2048 or 4096");
    }
    return verbs::Mtu{*size};
}

Result<std::optional<Duration>> parse_failback(std::string_view text) {
    return stack::parse_time_or("manual", lower_case(text) == "immediate" ? "0s" : text);
}

}  // namespace

Options path_options() {
    return {{"path", "[LOCAL_IP,]TARGET_IP[:PORT]...",
             "a path; each local address is an HCA, by default the route's. May be followed by "
             ",priority=N ,weight=N "
             ",initiator-id=ID or ,target-id=ID"},
            {"target-id", "ID", "the target's port ID or GUID, instead of asking for it"},
            {"initiator-id", "ID...", "our port IDs, one for each --path in order"}};
}

Result<std::vector<stack::PathSpec>> read_paths(const Arguments& arguments) {
    std::optional<srp::PortId> target_id;
    TWINPATH_TRY(arguments.read("target-id", stack::parse_target_id, target_id));
    std::vector<stack::PathSpec> paths;
    TWINPATH_TRY(arguments.for_each("path", stack::PathSpec::parse, [&](stack::PathSpec path) {
        path.target_id = path.target_id ? path.target_id : target_id;
        paths.push_back(path);
    }));
    if (paths.empty() || paths.size() > kMaxPaths) {
        return wrong_usage("give --path [LOCAL_IP,]TARGET_IP, up to 256 times");
    }
    if (arguments.has("initiator-id") && arguments.values("initiator-id").size() != paths.size()) {
        return wrong_usage("give --initiator-id once for each --path, or not at all");
    }
    auto path = paths.begin();
    TWINPATH_TRY(arguments.for_each("initiator-id", srp::PortId::parse, [&](const srp::PortId& id) {
        (path++)->settings.initiator_id = id;
    }));
    return paths;
}

Options connection_options() {
    return {{"connect-timeout", "T", "how long to wait for the first path (5s)"},
            {"mtu", "N", "the largest RoCE MTU to try (4096); a smaller one is found as needed"},
            {"max-iu", "SIZE", "the largest command, with its immediate data (8260)"}};
}

Options tuning_options() {
    return {
        {"policy", "NAME",
         "service-time (default), round-robin, least-queue, least-bytes, weighted or failover"},
        {"path-timeout", "T",
         "silence that fails a path while another answers (30ms; 1s with other targets or on "
         "kernel devices)"},
        {"stall-timeout", "T", "silence that fails a path while none answers (5s)"},
        {"no-path-timeout", "T|forever", "how long I/O waits for a path (60s)"},
        {"command-timeout", "T", "when to abort a command on a live path (30s)"},
        {"failback", "WHEN", "immediate (default), manual, or a delay"},
        {"fence", "METHOD", "auto (default), relogin, reset, or none, which risks stale writes"},
        {"packet-lifetime", "T", "what the reset fence waits out (500ms)"},
        {"queue-depth", "N", "commands in flight on a path (128)"},
        {"max-segment", "SIZE", "describe buffers in pieces of this size, by indirect descriptors"},
        {"read-only", "", "refuse writes"},
        {"disk-settings", "LUN|WWID,SETTING...",
         "what one disk does differently: ,policy=NAME ,no-path-timeout=T ,read-only or "
         ",one-medium (all targets that show its WWID serve the same data)"}};
}

Result<mpio::Options> read_tuning(const Arguments& arguments) {
    mpio::Options options{.read_only = arguments.has("read-only")};
    TWINPATH_TRY(arguments.read("policy", mpio::parse_policy, options.policy));
    TWINPATH_TRY(arguments.read("fence", mpio::parse_fence_method, options.fence));
    TWINPATH_TRY(arguments.read("path-timeout", duration_from(5ms), options.path_timeout));
    TWINPATH_TRY(arguments.read("stall-timeout", duration_from(100ms), options.stall_timeout));
    TWINPATH_TRY(arguments.read("no-path-timeout", std::bind_front(stack::parse_time_or, "forever"),
                                options.no_path_timeout));
    TWINPATH_TRY(arguments.read("failback", parse_failback, options.failback_delay));
    TWINPATH_TRY(arguments.read("packet-lifetime", parse_duration, options.packet_lifetime));

    TWINPATH_TRY(
        arguments.for_each("disk-settings", stack::parse_disk_settings,
                           [&](const mpio::DiskSettings& disk) { options.disks.push_back(disk); }));

    initiator::SessionOptions& session = options.session;
    TWINPATH_TRY(arguments.read("command-timeout", duration_from(500ms), session.command_timeout));
    TWINPATH_TRY(arguments.read("max-segment", size_in(4 * kKiB, kMiB), session.max_segment));
    TWINPATH_TRY(
        arguments.read("queue-depth", number_in(1, kMaxQueueDepth), session.channel.queue_depth));
    TWINPATH_TRY(arguments.read("max-iu", size_in(64, 68 * kKiB), session.channel.max_iu));
    TWINPATH_TRY(arguments.read("mtu", parse_mtu, session.channel.max_mtu));
    return options;
}

Result<Duration> read_connect_timeout(const Arguments& arguments) {
    Duration timeout = 5s;
    TWINPATH_TRY(arguments.read("connect-timeout", duration_from(100ms), timeout));
    return timeout;
}

Options export_options() {
    return Options{{"nbd", "SOCKET",
                    "serve the chosen disk by NBD, and every disk under its WWID and LUN"}} +
           export_spec_options() +
           Options{{"run", "CMD",
                    "run a shell command once the disk is ready, then stop with its status"}};
}

Result<daemon::ExportOptions> read_exports(const Arguments& arguments) {
    const Result<daemon::ExportSpec> spec = read_export_spec(arguments);
    TWINPATH_TRY(spec);
    if (spec->file || !spec->mount_options.empty() || !arguments.listed_exports().empty()) {
        return Error{Errc::unsupported,
                     "this version has no --file, --mount-options or exports in sections; use "
                     "--block or --mount"};
    }
    const daemon::ExportOptions options{.nbd_socket = arguments.value("nbd"),
                                        .block = spec->block,
                                        .mount_dir = arguments.value("mount"),
                                        .mkfs = spec->mkfs,
                                        .overwrite = spec->overwrite,
                                        .is_shared = spec->is_shared,
                                        .takes_over = spec->takes_over,
                                        .block_driver = spec->block_driver};
    TWINPATH_TRY(daemon::check_exports(options));
    return options;
}

}  // namespace twinpath::cli
