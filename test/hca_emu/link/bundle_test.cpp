#include "hca_emu/link/bundle.hpp"

#include "test/hca_emu/link/roce_fixture.hpp"
#include "transport/io/random.hpp"

namespace twinpath::test {
namespace {

namespace bundle = emu::bundle;

std::vector<Buffer> slices_of(const Buffer& packets, uint32_t number) {
    constexpr uint16_t kDatagramSize = 300;
    Buffer room(2 * packets.size());
    bundle::Packer packer(room, number,
                          static_cast<uint16_t>(sizeof(bundle::RunHeader) + packets.size()),
                          kDatagramSize);
    packer.add({packets, 100});
    std::vector<Buffer> slices;
    for (ConstBytes rest = packer.datagrams(); !rest.empty();
         rest = rest.subspan(slices.back().size())) {
        slices.emplace_back(rest.begin(),
                            rest.begin() + std::min<ptrdiff_t>(std::ssize(rest), kDatagramSize));
    }
    return slices;
}

struct Joining : testing::Test {
    void add(uint32_t peer, const Buffer& slice, uint8_t traffic_class = 0) {
        if (const auto whole = joiner.add(IpAddress::from_v4(peer), slice, traffic_class)) {
            ConstBytes rest = whole->bytes;
            const ConstBytes packets = bundle::take_run(rest).value_or(bundle::Run{}).bytes;
            joined.emplace_back(packets.begin(), packets.end());
            last_traffic_class = whole->traffic_class;
        }
    }

    bundle::Joiner joiner;
    std::vector<Buffer> joined;
    uint8_t last_traffic_class = 0;
    Buffer first = pattern(1000, 1);
    Buffer second = pattern(1000, 2);
    std::vector<Buffer> of_first = slices_of(first, 1);
    std::vector<Buffer> of_second = slices_of(second, 2);
};

TEST_F(Joining, PeersMayInterleaveAndAMarkOnAnySliceCounts) {
    for (size_t index = 0; index < of_first.size(); ++index) {
        add(1, of_first[index]);
        add(2, of_second[index], index == 1 ? 3 : 2);
    }
    EXPECT_EQ(joined, (std::vector{first, second}));
    EXPECT_EQ(last_traffic_class, 3);
}

TEST_F(Joining, SlicesOfTwoBundlesNeverMakeOne) {
    for (size_t index = 0; index < of_first.size(); ++index) {
        add(1, (index < 2 ? of_first : of_second)[index]);
    }
    EXPECT_TRUE(joined.empty());
    EXPECT_EQ(joiner.stray_slices(), of_first.size() - 2);
    std::ranges::for_each(of_second, [&](const Buffer& slice) { add(1, slice); });
    EXPECT_THAT(joined, testing::ElementsAre(second));
}

struct BundlingLinks : RoceFixture {
    void send_mixed(const std::vector<Buffer>& packets, bool may_bundle) const {
        for (const ConstBytes piece : packets) {
            ASSERT_TRUE(sender->try_send({.destination = receiver->address(),
                                          .pieces = {&piece, 1},
                                          .may_bundle = may_bundle}));
        }
    }

    static std::vector<Buffer> commands_with_data(uint32_t count) {
        std::vector<Buffer> packets;
        packets.reserve(size_t{2} * count);
        for (uint32_t number = 0; number < 2 * count; ++number) {
            packets.push_back(numbered_packet(number, number % 2 == 0 ? 4108 : 80));
        }
        return packets;
    }

    std::unique_ptr<emu::Link> sender = open({loopback_address(1)}, at_a);
    std::unique_ptr<emu::Link> receiver = open({loopback_address(2)}, at_b);
};

TEST_F(BundlingLinks, MixedSizesTakeOneSendButOnlyWhereThatIsAllowed) {
    send_mixed(commands_with_data(10), true);
    ASSERT_TRUE(wait_for(at_b, 20));
    EXPECT_EQ(counter(*sender, "link_batches_sent"), 1U);
    send_mixed(commands_with_data(10), false);
    ASSERT_TRUE(wait_for(at_b, 40));
    EXPECT_EQ(counter(*sender, "link_batches_sent"), 11U);
    EXPECT_EQ(counter(*sender, "link_bundles_sent"), 1U);
    EXPECT_EQ(counter(*sender, "link_bytes_sent"), counter(*receiver, "link_bytes_received"));
}

TEST_F(BundlingLinks, ALongRunOfOneSizeGoesByItself) {
    std::vector<Buffer> packets{numbered_packet(0, 80)};
    for (uint32_t number = 1; number <= 10; ++number) {
        packets.push_back(numbered_packet(number, 4108));
    }
    send_mixed(packets, true);
    ASSERT_TRUE(wait_for(at_b, packets.size()));
    EXPECT_EQ(counter(*sender, "link_batches_sent"), 2U);
    EXPECT_EQ(counter(*sender, "link_bundles_sent"), 0U);
}

TEST_F(BundlingLinks, AnyMixArrivesWholeAndInOrder) {
    Random random(1);
    for (int round = 0; round < 300; ++round) {
        const size_t largest = 64U << random.below(7);
        std::vector<Buffer> packets(1 + random.below(160 * kKiB / (largest + 256)));
        for (Buffer& packet : packets) {
            packet = numbered_packet(
                round, random.chance(0.5) ? largest : 16 + 4 * random.below(largest / 4));
        }
        at_b.arrivals.clear();
        send_mixed(packets, true);
        ASSERT_TRUE(wait_for(at_b, packets.size()));
        ASSERT_TRUE(std::ranges::equal(at_b.arrivals, packets, {}, &Recorder::Arrival::bytes));
    }
    EXPECT_GT(counter(*sender, "link_bundles_sent"), 100U);
    EXPECT_EQ(counter(*receiver, "icrc_ids_solved"), 0U);
}

TEST_F(BundlingLinks, DamageWithinOneLosesOnlyItsPacket) {
    const std::vector<Buffer> packets = commands_with_data(2);
    for (size_t index = 0; index < packets.size(); ++index) {
        const ConstBytes piece = packets[index];
        const auto damage = index == 2 ? std::optional<size_t>(999) : std::nullopt;
        ASSERT_TRUE(sender->try_send({receiver->address(), {&piece, 1}, damage, true}));
    }
    ASSERT_TRUE(wait_for(at_b, 3));
    EXPECT_THAT(at_b.numbers(), testing::ElementsAre(0, 1, 3));
    EXPECT_EQ(counter(*sender, "link_bundles_sent"), 1U);
    EXPECT_EQ(counter(*receiver, "icrc_errors"), 1U);
}

}  // namespace
}  // namespace twinpath::test
