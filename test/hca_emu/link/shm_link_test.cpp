#include <future>
#include <thread>

#include "hca_emu/link/faulty_link.hpp"
#include "hca_emu/link/shm_ring.hpp"
#include "hca_emu/link/shm_socket.hpp"
#include "test/hca_emu/link/shm_fixture.hpp"
#include "transport/io/random.hpp"

namespace twinpath::test {
namespace {

using ShmLink = ShmFixture;

TEST_F(ShmLink, CarriesEverySizeInOrderAroundTheRing) {
    Random random(1);
    std::vector<Buffer> packets{numbered_packet(0, emu::shm::kShortestPacket),
                                numbered_packet(1, emu::shm::kLongestPacket)};
    for (size_t total = 0; total < 3 * emu::shm::kRingCapacity; total += packets.back().size()) {
        const size_t most = random.chance(0.5) ? 600 : emu::shm::kLongestPacket;
        packets.push_back(
            numbered_packet(static_cast<uint32_t>(packets.size()), 12 + random.below(most - 12)));
    }
    for (const Buffer& packet : packets) {
        while (!send(*a, b->address(), packet)) {
            const int calls = at_a.writable_calls;
            ASSERT_TRUE(wait_until([&] { return at_a.writable_calls > calls; }));
        }
    }
    ASSERT_TRUE(wait_for(at_b, packets.size()));
    EXPECT_GT(counter(*a, "link_send_refusals"), 0);
    for (size_t index = 0; index < packets.size(); ++index) {
        ASSERT_TRUE(same_bytes(at_b.arrivals[index].bytes, packets[index])) << index;
        ASSERT_EQ(at_b.arrivals[index].source, a->address());
    }
}

TEST_F(ShmLink, RefusesAnAddressThatIsTakenOrTheWildcard) {
    EXPECT_TRUE(fails_with(emu::open_shm_link(*loop, {.address = a->address()}), Errc::in_use));
    EXPECT_TRUE(fails_with(emu::open_shm_link(*loop, {.address = ip("0.0.0.0")}),
                           Errc::invalid_argument, "wildcard"));
}

TEST_F(ShmLink, CountsWhatCannotLeave) {
    EXPECT_TRUE(send(*a, own_address(9), numbered_packet(0, 64)));
    EXPECT_TRUE(send(*a, b->address(), numbered_packet(1, emu::shm::kLongestPacket + 1)));
    EXPECT_EQ(counter(*a, "link_send_errors"), 2);
}

TEST_F(ShmLink, DeliversWhatALinkSentJustBeforeItClosed) {
    ASSERT_TRUE(send(*a, b->address(), numbered_packet(7, 64)));
    a.reset();
    ASSERT_TRUE(wait_for(at_b, 1));
    EXPECT_EQ(at_b.numbers(), std::vector<uint32_t>{7});
}

TEST_F(ShmLink, FindsAPeerThatHasRestarted) {
    ASSERT_TRUE(send(*a, b->address(), numbered_packet(0, 64)));
    ASSERT_TRUE(wait_for(at_b, 1));
    b.reset();
    b = open(own_address(2), at_b);
    EXPECT_TRUE(wait_until([&] {
        send(*a, b->address(), numbered_packet(1, 64));
        return at_b.arrivals.size() > 1;
    }));
}

TEST_F(ShmLink, DropsInjectedDamage) {
    emu::FaultyLink faulty(*loop, std::move(a), 1);
    faulty.inject(must(emu::parse_link_fault(std::vector<std::string>{"corrupt", "100%"})));
    ASSERT_TRUE(send(faulty, b->address(), numbered_packet(0, 64)));
    faulty.clear();
    ASSERT_TRUE(send(faulty, b->address(), numbered_packet(1, 64)));
    ASSERT_TRUE(wait_for(at_b, 1));
    EXPECT_EQ(at_b.numbers(), std::vector<uint32_t>{1});
    EXPECT_EQ(counter(*b, "icrc_errors"), 1);
}

TEST_F(ShmLink, WakesNobodyWhoIsAwake) {
    for (uint32_t number = 0; number < 100; ++number) {
        ASSERT_TRUE(send(*a, b->address(), numbered_packet(number, 64)));
        ASSERT_TRUE(wait_for(at_b, number + 1));
    }
    EXPECT_EQ(counter(*a, "link_wake_ups_sent"), 0);
}

// Neither loop polls, so a lost wake-up would leave the reader asleep.
TEST_F(ShmLink, WakesAReaderThatSleeps) {
    constexpr uint32_t kRoundTrips = 2000;
    std::promise<void> listening;
    std::jthread echo([&] {
        const auto own_loop = must(EventLoop::create());
        SystemLoop::of(*own_loop).stop_polling();
        Recorder recorder(*own_loop);
        const auto link = must(emu::open_shm_link(*own_loop, {.address = own_address(3)}));
        link->set_observer(&recorder);
        listening.set_value();
        for (size_t next = 0; next < kRoundTrips; ++next) {
            ASSERT_TRUE(own_loop->run_until([&] { return recorder.arrivals.size() > next; }, 20s));
            send(*link, own_address(1), recorder.arrivals[next].bytes);
        }
    });
    listening.get_future().wait();
    SystemLoop::of(*loop).stop_polling();
    for (uint32_t number = 0; number < kRoundTrips; ++number) {
        ASSERT_TRUE(send(*a, own_address(3), numbered_packet(number, 64)));
        ASSERT_TRUE(wait_for(at_a, number + 1));
    }
    EXPECT_EQ(at_a.numbers(), sequence(0, kRoundTrips));
    EXPECT_GT(counter(*a, "link_wake_ups_sent"), 0);
}

TEST_F(ShmLink, APeerThatNeverReadsDoesNotHoldUpTheOthers) {
    const FileDescriptor frozen = must(emu::shm::listen_as(own_address(3)));
    ASSERT_TRUE(send(*a, b->address(), numbered_packet(0, 64)));
    const Buffer packet = numbered_packet(0, 4096);
    while (send(*a, own_address(3), packet)) {
    }
    ASSERT_TRUE(wait_until([&] { return at_a.writable_calls > 0; }));
    EXPECT_TRUE(send(*a, own_address(3), packet));
    EXPECT_EQ(counter(*a, "link_send_errors"), 1);
    ASSERT_TRUE(send(*a, b->address(), numbered_packet(1, 64)));
    EXPECT_TRUE(wait_for(at_b, 2));
}

}  // namespace
}  // namespace twinpath::test
