#include "tools/lab/sim/simulation.hpp"

#include "tools/lab/sim/draw.hpp"
#include "tools/lab/sim/inspection.hpp"
#include "tools/lab/sim/last_round.hpp"
#include "tools/lab/sim/saboteur.hpp"
#include "tools/lab/sim/wire_audit.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::sim {
namespace {

// Room for a command timeout, an abort that goes unanswered and a reconnection.
constexpr Duration kPatience = 50s;
// Longer than any packet is delayed.
constexpr Duration kQuietTime = 3s;
constexpr uint64_t kMaxPassesAtOneInstant = 100'000;
constexpr uint64_t kCalmRequestsForEachWorker = 3;

// Unwinds a run whose judge has a violation.
struct Verdict {};

Settings draw_settings(Random& random, const RunOptions& options) {
    Settings settings = Settings::draw(random);
    settings.host.fence = options.fence.value_or(settings.host.fence);
    settings.target.fencing |= settings.host.fence == mpio::FenceMethod::relogin;
    settings.target.imitation.keeps_connections_until_drained |=
        settings.host.fence == mpio::FenceMethod::drain;
    settings.host.is_one_medium |= settings.target.fencing && settings.topology == Topology::array;
    return settings;
}

class Simulation : Pinned {
public:
    Simulation(uint64_t seed, const RunOptions& options)
        : world_(seed),
          judge_(world_.scheduler, options.trace),
          settings_(draw_settings(world_.random, options)),
          cluster_(world_, judge_, settings_),
          audit_(world_.scheduler, judge_, cluster_, options.traces_packets),
          saboteur_(world_, judge_, cluster_) {
        world_.tap = [this](emu::Link& link, const emu::OutboundPacket& packet) {
            const bool is_sent = link.try_send(packet);
            if (is_sent) {
                audit_.on_sent(link.address(), packet);
            }
            return is_sent;
        };
        for (Cluster::Lun& lun : cluster_.luns) {
            lun.workload.on_error(std::bind_front(&Simulation::on_error, this));
        }
        if (judge_.is_tracing()) {
            log::redirect(
                [this](log::Level, std::string_view line) { judge_.trace("log", "{}", line); });
            for (const std::string& line : settings_.describe()) {
                judge_.trace("setting", "{}", line);
            }
        }
    }

    // The cluster goes first, since the audit reads what it sends on its way.
    ~Simulation() {
        cluster_.shut_down();
        if (judge_.is_tracing()) {
            log::redirect({});
        }
    }

    RunResult run();

private:
    void start();
    void reserve();
    void run_calmly();
    void run_under_faults();
    void recover();
    void set_contenders_roaming();
    void drain();
    void check_baseline();
    void shut_down();

    bool run_until(const std::function<bool()>& done, Duration limit);
    void run_for(Duration duration) {
        run_until([] { return false; }, duration);
    }
    void await(std::string_view what, const std::function<bool()>& done);
    void on_error(const mpio::Request& request, mpio::IoStatus status);

    World world_;
    Judge judge_;
    Settings settings_;
    Cluster cluster_;
    WireAudit audit_;
    Saboteur saboteur_;
    uint64_t faults_ = 0;
    Usages baseline_;
};

RunResult Simulation::run() {
    try {
        start();
        run_calmly();
        run_under_faults();
        recover();
        run_calmly();
        drain();
        check_baseline();
        shut_down();
    } catch (const Verdict&) {
        assert(judge_.violation());
    } catch (const std::exception& error) {
        judge_.fail(Rule::progress, error.what());
    }
    RunResult result{.violation = judge_.violation(),
                     .faults = faults_,
                     .packets = audit_.packets(),
                     .time = world_.scheduler.now().time_since_epoch(),
                     .digest = audit_.digest()};
    for (const Cluster::Lun& lun : cluster_.luns) {
        result.requests += lun.workload.completed;
        result.errors += lun.workload.errors;
    }
    return result;
}

void Simulation::start() {
    for (Cluster::Lun& lun : cluster_.luns) {
        lun.workload.stop_issuing();
    }
    for (size_t node = 0; node < settings_.node_count(); ++node) {
        cluster_.start_node(node);
    }
    cluster_.start_host();
    await("the paths to come up", [this] { return is_whole(cluster_); });
    run_for(10ms);
    baseline_ = usages_of(cluster_);
    if (settings_.reserves) {
        reserve();
    }
    if (cluster_.contest) {
        cluster_.start_second_host();
        await("the second host's paths to come up", [this] { return is_whole(cluster_); });
    }
}

void Simulation::reserve() {
    const auto unanswered = std::make_shared<size_t>(2);
    const auto on_done = [this, unanswered](const Result<void>& result) {
        --*unanswered;
        if (!result) {
            judge_.fail(Rule::no_false_alarm, result.error().message);
        }
    };
    mpio::Reservations& reservations = cluster_.luns.front().disk->reservations();
    reservations.register_key(mpio::ReservationKey{0xa1}, on_done);
    reservations.reserve(mpio::ReservationType::write_exclusive_registrants_only, on_done);
    await("the reservation", [&] { return *unanswered == 0; });
}

// With nothing wrong, no request and no path may fail. Failover would otherwise hide many a bug.
void Simulation::run_calmly() {
    judge_.trace("phase", "calm");
    const uint64_t failures = path_failures(cluster_);
    for (uint64_t round = 0; round < kCalmRequestsForEachWorker; ++round) {
        cluster_.hurry_workloads();
        run_for(1us);
        drain();
    }
    if (path_failures(cluster_) != failures) {
        judge_.fail(Rule::no_false_alarm, "a path failed while there was no fault");
    }
}

void Simulation::run_under_faults() {
    judge_.trace("phase", "faults");
    Random& random = world_.random;
    cluster_.hurry_workloads();
    set_contenders_roaming();
    while (faults_ < settings_.faults) {
        // Most faults meet requests that are somewhere on their way.
        if (random.chance(0.8)) {
            cluster_.hurry_workloads();
            set_contenders_roaming();
            run_for(up_to(random, 5 * settings_.link.latency + settings_.store_latency));
        }
        ++faults_;
        saboteur_.strike();
        run_for(up_to(random, pick<Duration>(random, {1ms, 20ms, 100ms, 100ms, 800ms})));
    }
    saboteur_.relent();
}

void Simulation::set_contenders_roaming() {
    if (cluster_.contest) {
        cluster_.contest->first.roam();
        cluster_.contest->second.roam();
    }
}

void Simulation::recover() {
    judge_.trace("phase", "recovery");
    run_for(up_to(world_.random, 50ms));
    drain();
    if (std::optional<Contest>& contest = cluster_.contest) {
        contest->first.rest();
        contest->second.rest();
        await("the claims to come to rest",
              [&] { return !contest->first.is_busy() && !contest->second.is_busy(); });
    }
    // Whatever was held or delayed gets its chance to land, and a path that will fail does so.
    run_for(kQuietTime);
    await("the paths to come back, and all doubt to be fenced",
          [this] { return is_whole(cluster_); });
    saboteur_.withdraw_excuses();
    if (cluster_.contest) {
        judge_.trace("phase", "last round");
        play_last_round(world_.scheduler, cluster_, judge_,
                        std::bind_front(&Simulation::await, this));
    }
}

void Simulation::drain() {
    for (Cluster::Lun& lun : cluster_.luns) {
        lun.workload.stop_issuing();
    }
    await("all requests to complete", [this] {
        return std::ranges::all_of(cluster_.luns,
                                   [](const auto& lun) { return lun.workload.in_flight() == 0; });
    });
}

void Simulation::check_baseline() {
    judge_.trace("phase", "baseline");
    // The target takes its time over a channel whose initiator vanished.
    const Instant deadline = world_.scheduler.now() + kPatience;
    for (std::string leak = find_leak(cluster_, baseline_); !leak.empty();
         leak = find_leak(cluster_, baseline_)) {
        if (world_.scheduler.now() >= deadline) {
            judge_.fail(Rule::no_leak, leak);
        }
        run_for(510ms);
    }
    for (const Cluster::Lun& lun : cluster_.luns) {
        if (!lun.workload.matches(lun.store->bytes())) {
            judge_.fail(Rule::right_data, "at the end a LUN differs from what was written");
        }
    }
    for (const SimTarget& node : cluster_.nodes) {
        if (node.status().counters.protocol_errors > 0) {
            judge_.fail(Rule::no_false_alarm, "a target closed a channel for a protocol error");
        }
    }
    for (const SimHca& hca : cluster_.host->hcas) {
        if (hca.device->dma_faults() > 0) {
            judge_.fail(Rule::mappings_stay, hca.link->address().to_string() + " had a DMA fault");
        }
    }
}

void Simulation::shut_down() {
    std::vector<SimHca> hcas = cluster_.ports();
    hcas.insert(hcas.end(), cluster_.host->hcas.begin(), cluster_.host->hcas.end());
    cluster_.host.reset();
    world_.scheduler.run_for(10ms);
    cluster_.shut_down();
    for (const SimHca& hca : hcas) {
        if (hca.device->usage() != verbs::DeviceUsage{}) {
            judge_.fail(Rule::no_leak,
                        fmt::format("{} is left with {}", hca.link->address().to_string(),
                                    describe_usage(hca.device->usage())));
        }
    }
}

bool Simulation::run_until(const std::function<bool()>& done, Duration limit) {
    Instant instant = Instant::min();
    uint64_t passes = 0;
    const auto after_each_pass = [&] {
        if (std::exchange(instant, world_.scheduler.now()) != world_.scheduler.now()) {
            passes = 0;
            check_structure(cluster_, judge_);
            if (cluster_.contest) {
                cluster_.contest->check_users_mark();
            }
        } else if (++passes == kMaxPassesAtOneInstant) {
            judge_.fail(Rule::progress, "work keeps scheduling itself, so time stands still");
        }
        return judge_.violation() || done();
    };
    const bool is_done = world_.scheduler.run_until(after_each_pass, limit);
    if (judge_.violation()) {
        throw Verdict{};
    }
    return is_done;
}

void Simulation::await(std::string_view what, const std::function<bool()>& done) {
    if (run_until(done, kPatience)) {
        return;
    }
    for (const auto& monitored : cluster_.host->multipath->paths()) {
        const initiator::Path& path = *monitored->path;
        judge_.trace("state", "path {}: {}", path.id(),
                     path.last_error() ? path.last_error()->message : "no error");
    }
    judge_.fail(Rule::progress, fmt::format("waited {} for {}, with no fault in force",
                                            format_duration(kPatience), what));
    throw Verdict{};
}

void Simulation::on_error(const mpio::Request& request, mpio::IoStatus status) {
    if (!saboteur_.explains(request, status)) {
        judge_.fail(Rule::no_false_alarm,
                    fmt::format("a {} ended with '{}', which no fault explains",
                                name_of(request.operation), name_of(status)));
    }
}

}  // namespace

RunResult simulate(uint64_t seed, const RunOptions& options) {
    return Simulation(seed, options).run();
}

}  // namespace twinpath::sim
