#include "tools/stack/option_table.hpp"

#include <fmt/core.h>

#include <bit>

#include "tools/host/directories.hpp"
#include "tools/host/value_parsers.hpp"
#include "transport/io/spelling.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::stack {
namespace {

constexpr size_t kMaxPaths = 256;
constexpr uint32_t kMaxQueueDepth = 1024;
constexpr uint32_t kMaxThreads = 16;

// Ties an option to a variable of its type.
struct Binding {
    std::string value_name;
    std::function<Result<void>(std::string_view)> set;
    std::string shown;  // the variable's present value, for the "{}" of the help
};

struct OptionRow {
    OptionGroup group;
    std::string_view name;
    Binding binding;
    std::string_view help;
};

// These apply to the paths, once all have been read.
struct PortIds {
    std::optional<srp::PortId> target;
    std::vector<srp::PortId> initiators;
};

template <typename T, typename Parse>
Binding one(std::string value_name, T& variable, Parse parse, std::string shown = {}) {
    const auto set = [&variable, parse = std::move(parse)](std::string_view text) -> Result<void> {
        TWINPATH_ASSIGN(variable, parse(text));
        return {};
    };
    return {std::move(value_name), set, std::move(shown)};
}

template <typename T>
Binding many(const std::string& value_name, std::vector<T>& list,
             Result<T> (*parse)(std::string_view)) {
    const auto add = [&list, parse](std::string_view text) -> Result<void> {
        TWINPATH_ASSIGN(list.emplace_back(), parse(text));
        return {};
    };
    return {value_name + "...", add};
}

Binding flag(bool& variable) {
    return one("", variable, [](std::string_view text) {
        return host::parse_switch(text.empty() ? "yes" : text);
    });
}

Binding any_text(std::string value_name, std::optional<std::string>& variable) {
    return one(std::move(value_name), variable,
               [](std::string_view text) { return Result<std::string>(std::string(text)); });
}

Binding number(uint32_t& variable, uint32_t lowest, uint32_t highest) {
    return one("N", variable, host::number_in(lowest, highest), std::to_string(variable));
}

Binding time_from(Duration& variable, Duration shortest) {
    return one("T", variable, host::duration_from(shortest), format_duration(variable));
}

Binding time_or_forever(std::optional<Duration>& variable) {
    return one("T|forever", variable, std::bind_front(parse_time_or, "forever"),
               variable ? format_duration(*variable) : "forever");
}

// Shows all of `names`, which are in the order of the enumerators.
template <typename Enum>
Binding choice(std::string value_name, Enum& variable, std::span<const std::string_view> names,
               std::string_view what) {
    std::vector<std::string_view> marked(names.begin(), names.end());
    const std::string present = fmt::format("{} (default)", marked.at(to_underlying(variable)));
    marked.at(to_underlying(variable)) = present;
    const auto parse = [=](std::string_view text) { return parse_choice<Enum>(text, names, what); };
    return one(std::move(value_name), variable, parse, list_of_choices(marked));
}

Result<verbs::Mtu> parse_mtu(std::string_view text) {
    const Result<uint32_t> size = host::size_in(256, 4096)(text);
    if (!size || !std::has_single_bit(*size)) {
        return Error{Errc::invalid_argument,
                     quoted_text(text) +
                         " is not a RoCE MTU; choose 256, 512, 1024 (which fits a 1500-byte link), "
                         "2048 or 4096"};
    }
    return verbs::Mtu{*size};
}

Result<std::optional<Duration>> parse_failback(std::string_view text) {
    return parse_time_or("manual", lower_case(text) == "immediate" ? "0s" : text);
}

std::vector<OptionRow> option_table(Settings& settings, PortIds& ids) {
    using enum OptionGroup;
    host::HcaSetOptions& hca = settings.initiator.hcas;
    mpio::Options& multipath = settings.initiator.multipath;
    initiator::SessionOptions& session = multipath.session;
    auto& channel = session.channel;
    return {
        {paths, "path",
         many("[LOCAL_IP,]TARGET_IP[:PORT]", settings.initiator.paths, PathSpec::parse),
         "a path; each local address is an HCA, by default the route's. May be followed by "
         ",priority=N ,weight=N ,initiator-id=ID or ,target-id=ID"},
        {paths, "target-id", one("ID", ids.target, parse_target_id),
         "the target's port ID or GUID, instead of asking for it"},
        {paths, "initiator-id", many("ID", ids.initiators, srp::PortId::parse),
         "our port IDs, one for each path in order"},

        {disk, "disk", any_text("LUN|WWID", settings.disk),
         "the chosen disk (default: the lowest LUN, if one target has it)"},

        {tuning, "policy", choice("NAME", multipath.policy, mpio::kPolicyNames, "a policy"), "{}"},
        {tuning, "path-timeout",
         one("T", multipath.path_timeout, host::duration_from(kShortestPathTimeout)),
         "silence that fails a path while another answers (from the round trip: at least 6ms, "
         "30ms with Linux's target, or 1s where the fence is a reset)"},
        {tuning, "stall-timeout", time_from(multipath.stall_timeout, 100ms),
         "silence that fails a path while none answers ({})"},
        {tuning, "no-path-timeout", time_or_forever(multipath.no_path_timeout),
         "how long I/O waits for a path ({})"},
        {tuning, "command-timeout", time_from(session.command_timeout, 500ms),
         "when to abort a command on a live path ({})"},
        {tuning, "failback", one("WHEN", multipath.failback_delay, parse_failback),
         "immediate (default), manual, or a delay"},
        {tuning, "fence", choice("METHOD", multipath.fence, mpio::kFenceNames, "a fencing method"),
         "{}, which risks stale writes"},
        {tuning, "packet-lifetime", time_from(multipath.packet_lifetime, 0s),
         "what the reset fence waits out ({})"},
        {tuning, "queue-depth", number(channel.queue_depth, 1, kMaxQueueDepth),
         "commands in flight on a path ({})"},
        {tuning, "max-segment", one("SIZE", session.max_segment, host::size_in(4 * kKiB, kMiB)),
         "describe buffers in pieces of this size, by indirect descriptors"},
        {tuning, "read-only", flag(multipath.read_only), "refuse writes"},
        {tuning, "disk-settings", many("LUN|WWID,SETTING", multipath.disks, parse_disk_settings),
         "what one disk does differently: ,policy=NAME ,no-path-timeout=T ,read-only or "
         ",one-medium (all targets that show its WWID serve the same data)"},

        {connection, "connect-timeout", time_from(settings.connect_timeout, 100ms),
         "how long to wait for the first path ({})"},
        {connection, "mtu", one("N", channel.max_mtu, parse_mtu),
         "the largest RoCE MTU to try (4096); a smaller one is found as needed"},
        {connection, "max-iu",
         one("SIZE", channel.max_iu, host::size_in(64, 68 * kKiB), std::to_string(channel.max_iu)),
         "the largest command, with its immediate data ({})"},

        {state, "state-dir", any_text("DIR", settings.initiator.state_directory),
         "where to note what the next start must fence"},

        {hcas, "provider", choice("NAME", hca.provider, host::kProviderNames, "a provider"),
         "{}, for the kernel's RDMA devices"},
        {hcas, "link", choice("NAME", hca.link, host::kLinkNames, "a link"),
         "the emulated HCA's link: {}, for one host"},
        {hcas, "threads", number(hca.threads, 1, kMaxThreads), "channels on each path ({})"},
        {hcas, "plain-roce", flag(hca.plain_roce),
         "send one packet to a datagram, also to Twinpath"},
        {hcas, "dscp", number(hca.dscp, 0, verbs::kMaxDscp),
         "the DSCP of RoCE packets, also asked of a Linux target ({})"},
        {hcas, "capture", any_text("FILE", hca.capture_file), "write all packets to a pcap file"},

        {log, "log-level", choice("LEVEL", settings.log_level, log::kLevelNames, "a level"), "{}"}};
}

Option described(const OptionRow& row) {
    return {std::string(row.name), row.binding.value_name,
            fmt::format(fmt::runtime(row.help), row.binding.shown)};
}

Result<void> give_ids(std::vector<PathSpec>& paths, const PortIds& ids) {
    if (!ids.initiators.empty() && ids.initiators.size() != paths.size()) {
        return Error{Errc::invalid_argument,
                     "give --initiator-id once for each path, or not at all"};
    }
    for (size_t place = 0; place < ids.initiators.size(); ++place) {
        paths[place].settings.initiator_id = ids.initiators[place];
    }
    for (PathSpec& path : paths) {
        path.target_id = path.target_id ? path.target_id : ids.target;
    }
    return {};
}

Result<void> check_together(const InitiatorOptions& options) {
    if (options.paths.size() > kMaxPaths) {
        return Error{Errc::invalid_argument,
                     fmt::format("there are too many paths; give up to {}", kMaxPaths)};
    }
    if (options.hcas.link == host::LinkKind::shm &&
        options.hcas.provider != host::Provider::emulated) {
        return Error{Errc::invalid_argument,
                     "--link shm is for emulated HCAs; leave out --provider"};
    }
    return {};
}

}  // namespace

Result<void> Settings::read(std::span<const OptionValue> values) {
    PortIds ids;
    const std::vector<OptionRow> table = option_table(*this, ids);
    for (const OptionValue& value : values) {
        const auto row = std::ranges::find(table, value.name, &OptionRow::name);
        if (row == table.end()) {
            const std::string hint = did_you_mean(value.name, names_of(all_options()));
            return Error{Errc::invalid_argument,
                         fmt::format("{}: there is no such option{}", value.origin,
                                     hint.empty() ? "; see options.md in the manual" : hint)};
        }
        if (const Result<void> set = row->binding.set(value.text); !set) {
            return host::bad_value(value.origin, set.error());
        }
    }
    TWINPATH_TRY(give_ids(initiator.paths, ids));
    return check_together(initiator);
}

Result<void> Settings::open_state_directory() {
    std::optional<std::string>& directory = initiator.state_directory;
    TWINPATH_ASSIGN(directory,
                    directory ? host::private_directory(*directory) : host::state_directory());
    return {};
}

Options all_options(Settings defaults) {
    PortIds ids;
    Options options;
    std::ranges::transform(option_table(defaults, ids), std::back_inserter(options), described);
    return options;
}

Options options_of(OptionGroup group) {
    Settings defaults;
    PortIds ids;
    Options options;
    for (const OptionRow& row : option_table(defaults, ids)) {
        if (row.group == group) {
            options.push_back(described(row));
        }
    }
    return options;
}

}  // namespace twinpath::stack
