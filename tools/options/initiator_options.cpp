#include "tools/options/initiator_options.hpp"

#include <bit>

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

Result<std::string> parse_file_system(std::string_view text) {
    std::string name = lower_case(text);
    if (name != "ext4" && name != "xfs") {
        return wrong_usage(quoted_text(text) +
                           " is not a file system that can be made; choose ext4 or xfs");
    }
    return name;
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
    return {
        {"nbd", "SOCKET", "serve the chosen disk by NBD, and every disk under its WWID and LUN"},
        {"block", "", "make a block device of the chosen disk (needs root)"},
        {"block-driver", "NAME",
         "ublk, fuse (with a loop device), or auto (default): ublk if it can"},
        {"mount", "DIR", "mount the chosen disk (needs root)"},
        {"mkfs", "ext4|xfs", "with --mount: format the disk if it is blank"},
        {"overwrite", "", "with --mkfs: format the disk whatever it holds"},
        {"shared", "", "with --block or --mount: let other hosts that give --shared write too"},
        {"take-over", "",
         "with --block or --mount: fence the host that has the disk, if it is gone"},
        {"disk", "LUN|WWID", "the chosen disk (default: the lowest LUN, if one target has it)"},
        {"run", "CMD", "run a shell command once the disk is ready, then stop with its status"}};
}

Result<daemon::ExportOptions> parse_exports(const Arguments& arguments) {
    std::optional<std::string> file_system;
    TWINPATH_TRY(arguments.read("mkfs", parse_file_system, file_system));
    daemon::ExportOptions options{.nbd_socket = arguments.value("nbd"),
                                  .block = arguments.has("block"),
                                  .mount_dir = arguments.value("mount"),
                                  .mkfs = file_system,
                                  .overwrite = arguments.has("overwrite"),
                                  .is_shared = arguments.has("shared"),
                                  .takes_over = arguments.has("take-over")};
    TWINPATH_TRY(arguments.read("block-driver", exports::parse_block_driver, options.block_driver));
    if (options.mkfs && !options.mount_dir) {
        return wrong_usage("--mkfs goes with --mount DIR");
    }
    if ((options.is_shared || options.takes_over) && !options.needs_kernel_disk()) {
        return wrong_usage("--shared and --take-over go with --block or --mount DIR");
    }
    if (options.takes_over && arguments.has("read-only")) {
        return wrong_usage("a --read-only disk takes nothing over; leave one out");
    }
    if (options.overwrite && !options.mkfs) {
        return wrong_usage("--overwrite goes with --mkfs");
    }
    if (options.mkfs && arguments.has("read-only")) {
        return wrong_usage("--mkfs cannot format a --read-only disk; leave one out");
    }
    return options;
}

Result<daemon::ExportOptions> read_exports(const Arguments& arguments) {
    Result<daemon::ExportOptions> options = parse_exports(arguments);
    TWINPATH_TRY(options);
    TWINPATH_TRY(daemon::check_exports(*options));
    return options;
}

}  // namespace twinpath::cli
