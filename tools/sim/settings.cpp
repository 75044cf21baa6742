#include "tools/sim/settings.hpp"

#include "tools/sim/draw.hpp"
#include "transport/io/text.hpp"

namespace twinpath::sim {
namespace {

using mpio::FenceMethod;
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

void draw_target(Random& random, Settings& settings) {
    target::TargetOptions& options = settings.target;
    options.guid = verbs::Guid{0x7000};
    options.limits.max_transfer = 64 * kKiB;
    options.buffer_memory = options.buffer_memory_per_peer =
        pick<size_t>(random, {256 * kKiB, kMiB});
    options.probe_interval = pick<Duration>(random, {1s, 5s});
    options.dead_channel_timeout = 6 * options.probe_interval;
    options.fencing = random.chance(0.7);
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
    const FenceMethod strongest =
        settings.target.fencing ? FenceMethod::relogin : FenceMethod::reset;
    options.fence = pick(
        random, {FenceMethod::automatic, FenceMethod::automatic, strongest, FenceMethod::reset});
    options.path_timeout = pick<std::optional<Duration>>(random, {std::nullopt, 15ms, 30ms, 200ms});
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

}  // namespace

Settings Settings::draw(Random& random) {
    Settings settings;
    draw_network(random, settings);
    draw_target(random, settings);
    draw_host(random, settings);
    for (auto left = pick<size_t>(random, {1, 1, 1, 2}); left > 0; --left) {
        settings.luns.push_back(draw_workload(random));
    }
    settings.faults = 4 + static_cast<unsigned>(random.below(9));
    return settings;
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
        fmt::format("target: fences by login {}, credits only by request {}, store latency {}",
                    target.fencing, target.credits_only_by_request,
                    format_duration(store_latency))};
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
