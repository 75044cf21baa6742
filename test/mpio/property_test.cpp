// Random I/O under random faults and settings. TWINPATH_SEEDS sets how many seeds run,
// TWINPATH_FIRST_SEED where they start, and TWINPATH_TEST_LOG turns the log on.

#include <fmt/core.h>

#include "test/mpio/stack_test.hpp"

namespace twinpath::test {
namespace {

constexpr uint64_t kDefaultSeeds = 40;
constexpr int kFaultsPerRun = 12;

uint64_t number_from_environment(const char* name, uint64_t fallback) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoull(text) : fallback;
}

class Chaos : public Stack {
public:
    using Stack::Stack;

    // Returns how many requests completed.
    uint64_t run() {
        choose_settings();
        start();
        Workload load(*this, disk(),
                      {.depth = 1 + random.below(8),
                       .max_sectors = pick<size_t>({4, 32, 256}),
                       .max_pause = 40ms});
        for (int i = 0; i < kFaultsPerRun; ++i) {
            inject_fault();
            scheduler.run_for(pick<Duration>({1ms, 20ms, 100ms, 700ms}));
        }
        target.service->clear_faults();
        load.stop(30s);
        await([&] { return host->active_paths() == 2 && host->live_mappings() == 0; }, 30s);
        // Whatever is still held or delayed gets its chance to land.
        scheduler.run_for(4s);

        EXPECT_TRUE(load.matches(store()));
        EXPECT_TRUE(load.errors == 0 || options.no_path_timeout < 10s) << load.errors;
        EXPECT_EQ(host->multipath->disks().size(), 1);
        EXPECT_EQ(host->multipath->paths().size(), 2);
        EXPECT_EQ(target.status().counters.protocol_errors, 0);
        EXPECT_EQ(host->hcas[0].device->dma_faults() + host->hcas[1].device->dma_faults(), 0);
        EXPECT_FALSE(disk().fence().has_doubt());
        return load.completed;
    }

private:
    template <typename T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[random.below(choices.size())];
    }

    void choose_settings() {
        options.policy = static_cast<mpio::Policy>(random.below(6));
        options.fence = pick({FenceMethod::automatic, FenceMethod::automatic, FenceMethod::reset});
        options.path_timeout = pick<Duration>({10ms, 30ms, 200ms});
        options.stall_timeout = pick<Duration>({200ms, 5s});
        options.no_path_timeout = pick<Duration>({300ms, 60s, 60s});
        options.session.command_timeout = pick<Duration>({2s, 30s});
        options.session.max_segment = pick<uint32_t>({0, 4096});
        options.session.channel.queue_depth = pick<uint32_t>({2, 16});
        target.options.fencing = random.chance(0.7);
        target.options.credits_only_by_request = random.chance(0.2);
        for (size_t port = 0; port < target.ports.size(); ++port) {
            target.port_limits[port] = {.request_limit = pick<uint32_t>({2, 16}),
                                        .immediate_data = random.chance(0.7),
                                        .max_transfer = pick<uint32_t>({16 * kKiB, kMiB})};
        }
    }

    void inject_fault() {
        const size_t side = random.below(2);
        const SimHca& hca = random.chance(0.5) ? host->hcas[side] : target.ports[side];
        const char* lasting = pick({"for 5ms", "for 50ms", "for 400ms", "for 1500ms"});
        switch (random.below(8)) {
            case 0:
                return target.fault(fmt::format("hold-write {}", lasting));
            case 1:
                return target.fault(
                    pick({"logout port 0", "logout port 1", "busy for 20ms", "slow 30ms for 100ms",
                          "starve-credits for 50ms", "alua transitioning port 0 for 200ms"}));
            case 2:
                if (!is_holding()) {
                    scheduler.stall_for(pick<Duration>({50ms, 3s}));
                }
                return;
            case 3:
                must(host->tree.remove_hca(fmt::format("hca{}", side)));
                return plug_in(*host, side);
            case 4:
                return hca.fault(fmt::format("{} {}", pick({"down", "flap 40ms"}), lasting));
            case 5:
                return hold_packets(hca, lasting);
            default:
                return hca.fault(
                    fmt::format("{} {} {}",
                                pick({"cut", "cut", "loss 20%", "delay 8ms jitter 4ms",
                                      "reorder 20%", "duplicate 20%", "drop-large 2K"}),
                                pick({"in", "out", "both"}), lasting));
        }
    }

    // A reset holds only against delays below the packet lifetime.
    void hold_packets(const SimHca& hca, const char* lasting) {
        const bool can_relogin = target.options.fencing && options.fence != FenceMethod::reset;
        if (can_relogin || !is_holding()) {
            hca.fault(fmt::format("hold {} {}", pick({"in", "out", "both"}),
                                  can_relogin ? lasting : "for 400ms"));
            holding_until_ = scheduler.now() + 450ms;
        }
    }

    bool is_holding() const { return scheduler.now() < holding_until_; }

    Instant holding_until_;
};

TEST(Property, DataStaysRightAndAllIoFinishesOnceFaultsStop) {
    const uint64_t first = number_from_environment("TWINPATH_FIRST_SEED", 1);
    const uint64_t count = number_from_environment("TWINPATH_SEEDS", kDefaultSeeds);
    for (uint64_t seed = first; seed < first + count; ++seed) {
        SCOPED_TRACE(fmt::format("TWINPATH_FIRST_SEED={}", seed));
        EXPECT_NO_THROW(Chaos(seed).run());
    }
}

TEST(Property, ASeedReplaysExactly) {
    Chaos first(7);
    Chaos second(7);
    EXPECT_EQ(first.run(), second.run());
    EXPECT_EQ(first.scheduler.now(), second.scheduler.now());
}

}  // namespace
}  // namespace twinpath::test
