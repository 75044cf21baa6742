#include "hca_emu/link/sim_link.hpp"

#include "hca_emu/link/faulty_link.hpp"
#include "test/hca_emu/link/link_support.hpp"
#include "transport/io/sim_scheduler.hpp"

namespace twinpath::test {
namespace {

using emu::FaultDirection;
using emu::FaultKind;
using emu::FaultyLink;
using testing::AllOf;
using testing::ElementsAre;
using testing::Ge;
using testing::IsEmpty;
using testing::Le;

struct SimLinkTest : testing::Test {
    std::unique_ptr<emu::Link> attach(const IpAddress& address, Recorder& recorder,
                                      emu::SimLinkOptions options = {}) {
        auto link = must(network.attach(address, options));
        link->set_observer(&recorder);
        return link;
    }

    const IpAddress a = ip("10.0.0.1");
    const IpAddress b = ip("10.0.0.2");
    SimScheduler scheduler;
    emu::SimNetwork network{scheduler, 1};
    Recorder at_a{scheduler};
    Recorder at_b{scheduler};
};

TEST_F(SimLinkTest, DeliversAfterTheLatencyEvenIfTheSenderIsGone) {
    const auto receiver = attach(b, at_b);
    const Buffer packet = numbered_packet(0, 100);
    ASSERT_TRUE(send(*attach(a, at_a, {.latency = 3ms}), b, packet));
    scheduler.run_for(1s);
    ASSERT_EQ(at_b.arrivals.size(), 1U);
    EXPECT_EQ(at_b.arrivals[0].bytes, packet);
    EXPECT_EQ(at_b.arrivals[0].source, a);
    EXPECT_EQ(at_b.arrivals[0].time, Instant(3ms));
}

TEST_F(SimLinkTest, JitterKeepsOrder) {
    const auto sender = attach(a, at_a, {.jitter = 1ms});
    const auto receiver = attach(b, at_b);
    for (const uint32_t number : sequence(0, 100)) {
        send(*sender, b, numbered_packet(number, 16));
        scheduler.run_for(100us);
    }
    scheduler.run_for(1s);
    EXPECT_EQ(at_b.numbers(), sequence(0, 100));
}

TEST_F(SimLinkTest, PacketsAboveEitherMtuVanish) {
    const auto large = attach(a, at_a);
    const auto small = attach(b, at_b, {.mtu = verbs::Mtu::b1024});
    EXPECT_EQ(must(small->route_mtu(a)), verbs::Mtu::b1024);
    for (const auto& [from, to] : {std::pair(large.get(), b), std::pair(small.get(), a)}) {
        send(*from, to, numbered_packet(0, 2048 + 12));
        send(*from, to, numbered_packet(1, 1024 + 32));
    }
    scheduler.run_for(1s);
    EXPECT_THAT(at_a.numbers(), ElementsAre(1));
    EXPECT_THAT(at_b.numbers(), ElementsAre(1));
}

TEST_F(SimLinkTest, ABurstBeyondTheReceiveCapacityLosesItsTail) {
    const auto sender = attach(a, at_a);
    const auto receiver = attach(b, at_b, {.receive_capacity = 16 * kKiB});
    for (const uint32_t number : sequence(0, 10)) {
        send(*sender, b, numbered_packet(number, 4096 + 12));
    }
    scheduler.run_for(1s);
    EXPECT_EQ(at_b.numbers(), sequence(0, 4));
    EXPECT_EQ(counter(*receiver, "link_receive_overruns"), 6U);
}

TEST_F(SimLinkTest, AFullSendQueueRefusesAndThenReportsRoom) {
    const auto sender = attach(a, at_a, {.send_queue_packets = 1});
    const Buffer packet = numbered_packet(0, 16);
    EXPECT_TRUE(send(*sender, b, packet));
    EXPECT_FALSE(send(*sender, b, packet));
    EXPECT_EQ(at_a.writable_calls, 0);
    scheduler.run_for(1ms);
    EXPECT_EQ(at_a.writable_calls, 1);
    EXPECT_TRUE(send(*sender, b, packet));
}

TEST_F(SimLinkTest, AnAddressIsFreeOnceItsLinkIsDestroyed) {
    auto link = attach(a, at_a);
    EXPECT_TRUE(fails_with(network.attach(a), Errc::in_use, "10.0.0.1"));
    link.reset();
    EXPECT_TRUE(network.attach(a));
}

struct FaultyLinkTest : SimLinkTest {
    FaultyLinkTest() { faulty.set_observer(&at_a); }

    // Sends these packets each way, and waits for them.
    void exchange(uint32_t first, uint32_t end, size_t size = 16, Duration gap = 20us) {
        for (const uint32_t number : sequence(first, end)) {
            const Buffer packet = numbered_packet(number, size);
            ASSERT_TRUE(send(faulty, b, packet));
            ASSERT_TRUE(send(*peer, a, packet));
            scheduler.run_for(gap);
        }
        scheduler.run_for(100ms);
    }

    void expect_at_both_ends(const std::vector<uint32_t>& numbers) const {
        EXPECT_EQ(at_a.numbers(), numbers);
        EXPECT_EQ(at_b.numbers(), numbers);
    }

    FaultyLink faulty{scheduler, must(network.attach(a)), 7};
    std::unique_ptr<emu::Link> peer = attach(b, at_b);
};

TEST_F(FaultyLinkTest, DownIsReportedAndStopsEverything) {
    faulty.inject({.kind = FaultKind::down});
    EXPECT_FALSE(faulty.has_carrier());
    EXPECT_THAT(at_a.carrier_changes, IsEmpty());
    exchange(0, 3);
    faulty.clear();
    exchange(3, 6);
    EXPECT_THAT(at_a.carrier_changes, ElementsAre(false, true));
    expect_at_both_ends(sequence(3, 6));
}

TEST_F(FaultyLinkTest, ACutIsSilentAndCanBeOneWay) {
    faulty.inject({.kind = FaultKind::cut, .direction = FaultDirection::out});
    exchange(0, 1);
    faulty.clear();
    faulty.inject({.kind = FaultKind::cut, .direction = FaultDirection::in});
    exchange(1, 2);
    EXPECT_THAT(at_a.numbers(), ElementsAre(0));
    EXPECT_THAT(at_b.numbers(), ElementsAre(1));
    EXPECT_THAT(at_a.carrier_changes, IsEmpty());
}

TEST_F(FaultyLinkTest, FaultsAddUpReplaceTheirLikeAndEndOnTime) {
    faulty.inject({.kind = FaultKind::loss, .probability = 1});
    faulty.inject({.kind = FaultKind::cut, .duration = 50ms});
    faulty.inject({.kind = FaultKind::loss, .probability = 0});
    EXPECT_THAT(faulty.active_faults(), ElementsAre("cut for 50ms", "loss 0%"));
    exchange(0, 1);
    exchange(1, 2);
    EXPECT_THAT(faulty.active_faults(), ElementsAre("loss 0%"));
    expect_at_both_ends({1});
}

TEST_F(FaultyLinkTest, LossDropsItsShare) {
    faulty.inject({.kind = FaultKind::loss, .probability = 0.2});
    exchange(0, 1000);
    EXPECT_THAT(at_a.arrivals.size(), AllOf(Ge(750U), Le(850U)));
    EXPECT_THAT(at_b.arrivals.size(), AllOf(Ge(750U), Le(850U)));
    EXPECT_EQ(counter(faulty, "fault_dropped"), 2000 - at_a.arrivals.size() - at_b.arrivals.size());
}

TEST_F(FaultyLinkTest, TheSameSeedLosesTheSamePackets) {
    const auto survivors = [this](uint64_t seed) {
        FaultyLink link(scheduler, must(network.attach(ip("10.0.0.3"))), seed);
        link.inject({.kind = FaultKind::loss, .probability = 0.5});
        for (const uint32_t number : sequence(0, 50)) {
            send(link, b, numbered_packet(number, 16));
        }
        at_b.arrivals.clear();
        scheduler.run_for(1ms);
        return at_b.numbers();
    };
    EXPECT_EQ(survivors(1), survivors(1));
    EXPECT_NE(survivors(1), survivors(2));
}

TEST_F(FaultyLinkTest, DelayStaysWithinItsJitterAndKeepsOrder) {
    faulty.inject({.kind = FaultKind::delay, .time = 5ms, .jitter = 1ms});
    exchange(0, 100, 16, 500us);
    expect_at_both_ends(sequence(0, 100));
    std::vector<Duration> delays;
    for (const uint32_t number : sequence(0, 100)) {
        delays.push_back(at_b.arrivals.at(number).time - Instant(number * 500us + 10us));
    }
    EXPECT_THAT(std::ranges::min(delays), AllOf(Ge(4ms), Le(4500us)));
    EXPECT_THAT(std::ranges::max(delays), AllOf(Ge(5500us), Le(6ms)));
}

TEST_F(FaultyLinkTest, DelayedPacketsDoNotHoldUpAMendedLink) {
    faulty.inject({.kind = FaultKind::delay, .time = 1s});
    exchange(0, 1);
    faulty.clear();
    exchange(1, 2);
    scheduler.run_for(1s);
    expect_at_both_ends({1, 0});
}

TEST_F(FaultyLinkTest, ReorderingLosesNothing) {
    faulty.inject({.kind = FaultKind::reorder, .probability = 0.2});
    exchange(0, 100);
    for (const Recorder* end : {&at_a, &at_b}) {
        EXPECT_NE(end->numbers(), sequence(0, 100));
        EXPECT_TRUE(std::ranges::is_permutation(end->numbers(), sequence(0, 100)));
    }
}

TEST_F(FaultyLinkTest, DuplicatesArriveTwice) {
    faulty.inject({.kind = FaultKind::duplicate, .probability = 1});
    exchange(0, 2);
    expect_at_both_ends({0, 0, 1, 1});
}

TEST_F(FaultyLinkTest, CorruptPacketsCountAsIcrcErrorsAtTheReceiver) {
    faulty.inject({.kind = FaultKind::corrupt, .probability = 1});
    exchange(0, 5);
    expect_at_both_ends({});
    EXPECT_EQ(counter(faulty, "icrc_errors"), 5U);
    EXPECT_EQ(counter(*peer, "icrc_errors"), 5U);
}

TEST_F(FaultyLinkTest, ABandwidthLimitPacesAndThenDrops) {
    faulty.inject({.kind = FaultKind::bandwidth, .bytes = 1'000'000});
    exchange(0, 100, 1000, 1us);
    expect_at_both_ends(sequence(0, 51));
    EXPECT_EQ(at_b.arrivals.back().time - at_b.arrivals.front().time, 50ms);
}

TEST_F(FaultyLinkTest, DropLargeLetsSmallPacketsThrough) {
    faulty.inject({.kind = FaultKind::drop_large, .bytes = 2048});
    exchange(0, 1, 2049);
    exchange(1, 2, 2048);
    expect_at_both_ends({1});
}

TEST_F(FaultyLinkTest, AFlappingLinkIsDownForHalfOfEachPeriod) {
    faulty.inject({.kind = FaultKind::flap, .time = 200ms, .duration = 450ms});
    exchange(0, 6, 16, 101ms);
    expect_at_both_ends({1, 3, 5});
    EXPECT_THAT(at_a.carrier_changes, ElementsAre(false, true, false, true, false, true));
}

TEST_F(FaultyLinkTest, HeldPacketsAreReleasedThroughACut) {
    faulty.inject({.kind = FaultKind::hold});
    exchange(0, 200);
    faulty.inject({.kind = FaultKind::cut});
    exchange(200, 210);
    expect_at_both_ends({});
    faulty.release_held();
    scheduler.run_for(1ms);
    expect_at_both_ends(sequence(0, 200));
}

TEST_F(FaultyLinkTest, AHoldIsBoundedAndClearReleasesItAheadOfNewPackets) {
    constexpr uint32_t kLimit = FaultyLink::kMaxHeldPackets;
    faulty.inject({.kind = FaultKind::hold});
    exchange(0, kLimit + 10);
    faulty.clear();
    exchange(kLimit, kLimit + 1);
    expect_at_both_ends(sequence(0, kLimit + 1));
}

TEST_F(FaultyLinkTest, BackPressureFromTheInnerLinkGetsThrough) {
    faulty.inject({.kind = FaultKind::loss, .probability = 0});
    uint32_t accepted = 0;
    while (accepted < 1000 && send(faulty, b, numbered_packet(accepted, 16))) {
        ++accepted;
    }
    scheduler.run_for(1ms);
    EXPECT_EQ(at_a.writable_calls, 1);
    EXPECT_EQ(at_b.numbers(), sequence(0, accepted));
}

}  // namespace
}  // namespace twinpath::test
