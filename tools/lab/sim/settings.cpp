#include "tools/lab/sim/settings.hpp"

#include "tools/lab/sim/draw.hpp"
#include "transport/io/text.hpp"

namespace twinpath::sim {
namespace {

using mpio::FenceMethod;
using target::Imitation;
using verbs::Mtu;

// A path's scan reads the start of a disk, so the workload leaves that alone.
constexpr uint64_t kScannedBytes = 4 * kKiB;

void draw_network(Random& random, Settings& settings) {
    settings.hcas = pick<size_t>(random, {1, 2, 2, 2, 2, 2, 3});
    settings.is_mesh = settings.hcas == 2 && random.chance(0.2);
    settings.link = {.mtu = pick(random, {Mtu::b1024, Mtu::b2048, Mtu::b4096, Mtu::b4096}),
                     .receive_capacity = pick<size_t>(random, {32 * kKiB, 104 * kKiB, kMiB}),
                     .latency = pick<Duration>(random, {10us, 100us, 500us}),
                     .jitter = pick<Duration>(random, {0us, 20us, 200us}),
                     .send_queue_packets = pick<size_t>(random, {4, 64, 64})};
    if (random.chance(0.7)) {
        const auto most = pick<uint64_t>(random, {30, 150, 1000});
        settings.first_psn = verbs::Psn() - static_cast<uint32_t>(random.below(most));
    }
}

void draw_make(Random& random, Settings& settings) {
    using Cache = Imitation::WriteCache;
    using Keeping = Imitation::Reservations;
    settings.make = pick(
        random, {Make::twinpath, Make::twinpath, Make::twinpath, Make::twinpath, Make::twinpath,
                 Make::twinpath_without_fencing, Make::lio, Make::lio, Make::lio, Make::scst});
    settings.target.fencing = settings.make == Make::twinpath;
    Imitation& imitation = settings.target.imitation;
    imitation.keeps_connections_until_drained = settings.make >= Make::lio;
    if (settings.make == Make::lio) {
        imitation.write_cache = pick(random, {Cache::off, Cache::with_fua, Cache::without_fua});
        imitation.power_on_attention = Imitation::PowerOnAttention::never;
        imitation.reservations =
            random.chance(0.7) ? Keeping::persist_if_asked : Keeping::never_persist;
        imitation.first_port_group = 0;
        imitation.has_one_port_group = true;
    } else if (settings.make == Make::scst) {
        imitation.power_on_attention = Imitation::PowerOnAttention::each_session;
        imitation.reservations = Keeping::persist_if_asked;
    }
}

void draw_topology(Random& random, Settings& settings) {
    if (settings.hcas == 1 || random.chance(0.7)) {
        return;
    }
    settings.topology = pick(random, {Topology::array, Topology::cloned});
    const bool names_process = settings.target.fencing;
    if (settings.topology == Topology::cloned) {
        settings.clone_extra_blocks = pick<int64_t>(random, {0, 0, -1, 8});
    } else {
        // A node that stops drops all that its store has yet to do, even for the other node.
        settings.store_latency = 0s;
        settings.host.is_one_medium = names_process;
        Imitation::Reservations& keeping = settings.target.imitation.reservations;
        keeping = std::min(keeping, Imitation::Reservations::persist_if_asked);
    }
    // Otherwise nothing at all would tell the two apart.
    settings.nodes_share_guid =
        (names_process || settings.clone_extra_blocks != 0) && random.chance(0.5);
}

// Unit attentions and aborts do not cross between the imitated controllers of an array.
void draw_contest(Random& random, Settings& settings) {
    using Mark = ContestOptions::UsersMark;
    if (settings.topology != Topology::single || random.chance(0.75)) {
        return;
    }
    const Mark mark =
        pick(random, {Mark::none, Mark::none, Mark::none, Mark::key, Mark::key, Mark::reservation});
    settings.contest = {.users_mark = settings.target.imitation.can_persist() ? mark : Mark::none,
                        .chance_of_sharing = pick(random, {0.0, 0.3, 0.7}),
                        .chance_of_taking_over = pick(random, {0.0, 0.2, 0.6}),
                        .max_pause = pick<Duration>(random, {100ms, 300ms})};
    // The first host's own workload only stands by.
    settings.luns.resize(1);
    settings.luns.front().depth = 1;
}

void draw_target(Random& random, Settings& settings) {
    target::TargetOptions& options = settings.target;
    options.guid = verbs::Guid{0x7000};
    options.limits.max_transfer = 64 * kKiB;
    options.buffer_memory = options.buffer_memory_per_peer =
        pick<size_t>(random, {256 * kKiB, kMiB});
    options.probe_interval = pick<Duration>(random, {1s, 5s});
    options.dead_channel_timeout = 6 * options.probe_interval;
    options.credits_only_by_request = random.chance(0.2);
    options.announce_by_async_event = random.chance(0.3);
    for (size_t port = 0; port < settings.hcas; ++port) {
        settings.ports.push_back({.request_limit = pick<uint32_t>(random, {2, 3, 8, 16}),

                                  .immediate_data = random.chance(0.7),
                                  .max_transfer = pick<uint32_t>(random, {8 * kKiB, 64 * kKiB})});
    }
    settings.store_latency = pick<Duration>(random, {0us, 0us, 300us, 5ms});
}

void draw_host(Random& random, Settings& settings) {
    mpio::Options& options = settings.host;
    options.policy =
        static_cast<mpio::Policy>(random.below(to_underlying(mpio::Policy::failover) + 1));
    FenceMethod strongest = FenceMethod::reset;
    if (settings.target.fencing) {
        strongest = pick(random, {FenceMethod::relogin, FenceMethod::relogin, FenceMethod::drain});
    } else if (settings.target.imitation.keeps_connections_until_drained) {
        strongest = FenceMethod::drain;
    }
    options.fence = pick(
        random, {FenceMethod::automatic, FenceMethod::automatic, strongest, FenceMethod::reset});
    options.path_timeout =
        pick<std::optional<Duration>>(random, {std::nullopt, std::nullopt, 15ms, 30ms, 200ms});
    options.stall_timeout = pick<Duration>(random, {200ms, 5s});
    options.no_path_timeout =
        pick<std::optional<Duration>>(random, {std::nullopt, 300ms, 60s, 60s});
    options.packet_lifetime = pick<Duration>(random, {100ms, 500ms});
    options.failback_delay = pick<std::optional<Duration>>(random, {std::nullopt, 0s, 0s, 200ms});
    options.session.command_timeout = pick<Duration>(random, {500ms, 30s, 30s});
    options.session.max_segment = pick<uint32_t>(random, {0, 0, 1000, 4096});
    options.session.channel.queue_depth = pick<uint32_t>(random, {2, 8, 16});
    options.session.channel.max_iu = random.chance(0.25) ? 260 : options.session.channel.max_iu;
    options.channels = !settings.is_mesh && random.chance(0.15) ? 2 : 1;
    settings.reserves = random.chance(0.15);
}

WorkloadOptions draw_workload(Random& random) {
    const auto block_size = pick<uint32_t>(random, {512, 512, 4096});
    return {.depth = 1 + random.below(6),
            .max_sectors =
                pick<size_t>(random, {4 * kKiB, 16 * kKiB, 16 * kKiB, 96 * kKiB}) / block_size,
            .max_pause = pick<Duration>(random, {30ms, 100ms, 300ms}),
            .block_size = block_size,
            .start = kScannedBytes};
}

std::string duration_or(std::optional<Duration> duration, const char* otherwise) {
    return duration ? format_duration(*duration) : otherwise;
}

// The names are in the order of the enumerators.
template <typename Enum>
std::string_view name_among(Enum value, std::initializer_list<std::string_view> names) {
    return names.begin()[to_underlying(value)];
}

}  // namespace

Settings Settings::draw(Random& random) {
    Settings settings;
    draw_network(random, settings);
    draw_make(random, settings);
    draw_target(random, settings);
    draw_topology(random, settings);
    draw_host(random, settings);
    for (auto left = pick<size_t>(random, {1, 1, 1, 2}); left > 0; --left) {
        settings.luns.push_back(draw_workload(random));
    }
    draw_contest(random, settings);
    settings.faults = 4 + static_cast<unsigned>(random.below(9));
    return settings;
}

target::TargetOptions Settings::options_of_node(size_t node) const {
    constexpr uint16_t kNumbersForEachNode = 10;
    target::TargetOptions options = target;
    options.guid = verbs::Guid{to_underlying(target.guid) + (nodes_share_guid ? 0 : node)};
    if (topology != Topology::array || host.is_one_medium) {
        return options;
    }
    const auto first_number = [](size_t of) {
        return static_cast<uint16_t>(1 + of * kNumbersForEachNode);
    };
    Imitation::RemoteGroup partner{.group = first_number(1 - node)};
    for (size_t port = 0; port < hcas; ++port) {
        if (node_of(port) != node) {
            partner.relative_ports.push_back(
                static_cast<uint16_t>(partner.group + partner.relative_ports.size()));
        }
    }
    Imitation& imitation = options.imitation;
    imitation.first_port_group = imitation.first_relative_port = first_number(node);
    imitation.has_one_port_group = true;
    imitation.remote_groups = {partner};
    return options;
}

std::vector<std::string> Settings::describe() const {
    std::vector<std::string> lines{
        fmt::format("network: {} HCAs a side, {} paths, MTU {}, latency {} + {}, first PSN {}",
                    hcas, path_count(), to_underlying(link.mtu), format_duration(link.latency),
                    format_duration(link.jitter),
                    first_psn ? fmt::format("{:#x}", first_psn->value()) : "random"),
        fmt::format(
            "host: policy {}, fence {}, queue depth {}, IUs of {}, segments of {}, reserves {}",
            mpio::name_of(host.policy), mpio::name_of(host.fence), host.session.channel.queue_depth,
            host.session.channel.max_iu, host.session.max_segment, reserves),
        fmt::format("timeouts: path {}, stall {}, command {}, no path {}, packets {}, failback {}",
                    duration_or(host.path_timeout, "default"), format_duration(host.stall_timeout),
                    format_duration(host.session.command_timeout),
                    duration_or(host.no_path_timeout, "forever"),
                    format_duration(host.packet_lifetime),
                    duration_or(host.failback_delay, "manual")),
        fmt::format("target: {}, cache {}, reservations kept {}",
                    name_among(make, {"Twinpath", "Twinpath without fencing", "LIO", "SCST"}),
                    name_among(target.imitation.write_cache, {"with FUA", "without FUA", "off"}),
                    name_among(target.imitation.reservations, {"always", "if asked", "never"})),
        fmt::format("target: credits only by request {}, store latency {}",
                    target.credits_only_by_request, format_duration(store_latency))};
    if (topology != Topology::single) {
        lines.push_back(fmt::format("port {}: {}, same GUID {}, {:+} blocks", hcas - 1,
                                    is_clone(1) ? "a clone" : "another controller",
                                    nodes_share_guid, clone_extra_blocks));
    }
    if (contest) {
        lines.push_back(
            fmt::format("second host: {} of stakes share and {} take over; a user has left {}",
                        contest->chance_of_sharing, contest->chance_of_taking_over,
                        name_among(contest->users_mark, {"nothing", "a key", "a reservation"})));
    }
    for (const target::PortLimits& port : ports) {
        lines.push_back(fmt::format("port {}: {} credits, immediate data {}, transfers of {}",
                                    &port - ports.data(), port.request_limit, port.immediate_data,
                                    format_size(port.max_transfer)));
    }
    for (const WorkloadOptions& lun : luns) {
        lines.push_back(fmt::format(
            "LUN {}: {} requests of up to {} blocks of {}, pauses of up to {}", &lun - luns.data(),
            lun.depth, lun.max_sectors, lun.block_size, format_duration(lun.max_pause)));
    }
    return lines;
}

}  // namespace twinpath::sim
