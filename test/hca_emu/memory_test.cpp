// Keys, DMA mappings, and what happens when they are wrong.

#include <set>

#include "test/hca_emu/testbed.hpp"

namespace twinpath::test {
namespace {

using testing::ElementsAre;

constexpr size_t kSize = 3 * 4096 + 100;

struct Dma : ConnectedPair {
    WorkStatus write_to(const MemoryRegion& region) {
        return client.run({.opcode = Opcode::rdma_write, .remote = region.remote()},
                          {source.all()});
    }

    void expect_dma_fault(const MemoryRegion& region) {
        EXPECT_EQ(write_to(region), WorkStatus::remote_access_error);
        EXPECT_EQ(b.device->dma_faults(), 1);
        ASSERT_THAT(b.event_kinds(), ElementsAre(EventKind::dma_fault, EventKind::qp_access_error));
        EXPECT_EQ(b.events[0].ca_context, &b);
        EXPECT_EQ(b.events[0].object_context, &server);
        EXPECT_EQ(buffer, pattern(kSize, 2));
    }

    MemoryRegion physical(const std::vector<DmaRange>& ranges) {
        return must(b.domain->register_physical(ranges, 0x1000, kAllAccess));
    }

    Memory source{a, kSize, 1};
    Buffer buffer = pattern(kSize, 2);
};

TEST_F(Dma, AFastRegistrationReachesTheMappedBuffer) {
    const DmaMapping mapping = b.map(buffer, DmaDirection::from_device);
    EXPECT_EQ(write_to(must(b.domain->fast_register(mapping, kAllAccess))), WorkStatus::success);
    EXPECT_EQ(buffer, source.bytes);
}

TEST_F(Dma, APhysicalRegionJoinsItsRangesInOrder) {
    Buffer head(5000);
    Buffer tail(kSize - head.size());
    const DmaMapping tail_mapping = b.map(tail);
    const DmaMapping head_mapping = b.map(head);
    const MemoryRegion region = physical({head_mapping.range(), tail_mapping.range()});
    EXPECT_EQ(write_to(region), WorkStatus::success);
    EXPECT_TRUE(same_bytes(head, ConstBytes(source.bytes).first(head.size())));
    EXPECT_TRUE(same_bytes(tail, ConstBytes(source.bytes).last(tail.size())));
}

TEST_F(Dma, AnAddressThatHasBeenUnmappedFaults) {
    DmaMapping mapping = b.map(buffer);
    const MemoryRegion region = must(b.domain->fast_register(mapping, kAllAccess));
    mapping.reset();
    mapping = b.map(buffer);
    expect_dma_fault(region);
}

TEST_F(Dma, TheWrongDirectionFaults) {
    const DmaMapping mapping = b.map(buffer, DmaDirection::to_device);
    expect_dma_fault(must(b.domain->fast_register(mapping, kAllAccess)));
}

TEST_F(Dma, AnotherHcasAddressFaults) {
    const DmaMapping own = b.map(buffer);
    const DmaMapping foreign = a.map(buffer);
    EXPECT_TRUE(fails_with(b.domain->fast_register(foreign, kAllAccess), Errc::invalid_handle));
    expect_dma_fault(physical({foreign.range()}));
}

TEST_F(Dma, AMessageThatWouldFaultFurtherOnWritesNothing) {
    const DmaMapping mapping = b.map(buffer);
    expect_dma_fault(physical({{mapping.range().address, kSize - 1}, {DmaAddress{}, 1}}));
}

TEST_F(Dma, ALocalFaultFailsItsRequestInOrderAndSendsNothingOfIt) {
    DmaMapping mapping = a.map(buffer);
    const MemoryRegion region = must(a.domain->fast_register(mapping, {}));
    mapping.reset();
    client.post({.opcode = Opcode::rdma_write});
    EXPECT_EQ(client.run({}, {source.all(), region.local(0, 1)}), WorkStatus::success);
    EXPECT_EQ(client.next_completion().status, WorkStatus::local_protection_error);
    EXPECT_EQ(a.device->dma_faults(), 1);
    EXPECT_EQ(b.counter("rnr_naks_sent"), 0);
}

TEST_F(Dma, AskingForAnAddressIsNotMapping) {
    DmaAdapter& adapter = *must(b.context->dma_adapter());
    const MemoryRegion registered = must(b.domain->register_memory(buffer, {}));
    const DmaMapping foreign = a.map(buffer);
    EXPECT_EQ(adapter.address_of(buffer), std::nullopt);
    EXPECT_EQ(b.device->usage().dma_mappings, 0);

    const DmaMapping mapping = must(adapter.map(Bytes(buffer).first(100), DmaDirection::to_device));
    EXPECT_EQ(adapter.address_of(Bytes(buffer).subspan(10, 90)),
              DmaAddress{to_underlying(mapping.range().address) + 10});
    EXPECT_EQ(adapter.address_of(Bytes(buffer).subspan(10, 91)), std::nullopt);
    EXPECT_EQ(b.device->usage().dma_mappings, 1);
}

TEST_F(Dma, ALocalInvalidationKillsTheKeyOnceEarlierWorkIsDone) {
    Memory target(b, kSize, 3);
    const DmaMapping mapping = a.map(buffer);
    const MemoryRegion region = must(a.domain->fast_register(mapping, {}));
    const SendRequest write{.opcode = Opcode::rdma_write, .remote = target.region.remote()};
    a.link->inject({.kind = emu::FaultKind::cut, .duration = 1ms});
    client.post(write, {region.local(0, kSize)});
    client.post({.opcode = Opcode::local_invalidate, .invalidate = region.remote().key});
    client.post(write, {region.local(0, kSize)});
    EXPECT_EQ(client.next_completion().status, WorkStatus::success);
    EXPECT_EQ(client.next_completion().status, WorkStatus::success);
    EXPECT_EQ(client.next_completion().status, WorkStatus::local_protection_error);
}

TEST_F(Dma, ASendMayInvalidateTheReceiversKey) {
    const DmaMapping mapping = b.map(buffer);
    const MemoryRegion region = must(b.domain->fast_register(mapping, kAllAccess));
    server.post_receive();
    client.run({.opcode = Opcode::send_with_invalidate, .invalidate = region.remote().key});
    EXPECT_EQ(server.next_completion().invalidated, region.remote().key);
    EXPECT_EQ(write_to(region), WorkStatus::remote_access_error);
}

TEST_F(Dma, OnlyAFastRegistrationCanBeInvalidated) {
    Memory target(b, kSize, 3);
    server.post_receive();
    EXPECT_EQ(client.run({.opcode = Opcode::send_with_invalidate,
                          .invalidate = target.region.remote().key}),
              WorkStatus::remote_access_error);
}

using Keys = ConnectedPair;

TEST_F(Keys, DoNotComeBackSoon) {
    Buffer buffer(8);
    std::set<RKey> keys;
    for (int i = 0; i < 100000; ++i) {
        keys.insert(must(a.domain->register_memory(buffer, {})).remote().key);
    }
    EXPECT_EQ(keys.size(), 100000);
}

TEST_F(Keys, RunOutAtTheStatedLimitAndComeBack) {
    Buffer buffer(8);
    std::vector<MemoryRegion> regions(a.device->attributes().max_regions);
    for (MemoryRegion& region : regions) {
        region = must(a.domain->register_memory(buffer, {}));
    }
    EXPECT_TRUE(fails_with(a.domain->register_memory(buffer, {}), Errc::exhausted));
    regions.pop_back();
    EXPECT_TRUE(a.domain->register_memory(buffer, {}));
}

TEST_F(Keys, OfOneContextAreRefusedInAnother) {
    const auto user = must(a.device->um_open_ca({}));
    const auto domain = must(user->create_protection_domain(nullptr));
    Buffer buffer(8);
    const MemoryRegion region = must(domain->register_memory(buffer, kAllAccess));
    EXPECT_EQ(client.run({}, {region.local(0, 8)}), WorkStatus::local_protection_error);
}

TEST_F(Keys, ScatterAndGatherAcrossPacketBounds) {
    Memory from(a, kSize, 1);
    Memory to(b, kSize, 2);
    server.post_receive({to.region.local(0, 1), to.region.local(1, 5000), LocalSegment{},
                         to.region.local(5001, kSize - 5001)});
    client.run({}, {from.region.local(0, 4095), from.region.local(4095, 2),
                    from.region.local(4097, kSize - 4097)});
    EXPECT_EQ(to.bytes, from.bytes);
}

TEST_F(Keys, ARegionRevokedUnderAReadIsNotWritten) {
    Memory local(a, kSize, 1);
    Memory remote(b, kSize, 2);
    client.post({.opcode = Opcode::rdma_read, .remote = remote.region.remote()}, {local.all()});
    network.scheduler.run_for(15us);
    local.region.reset();
    EXPECT_EQ(client.next_completion().status, WorkStatus::local_protection_error);
    EXPECT_TRUE(local.is_untouched());
}

TEST_F(Keys, CompareAndSwapSwapsOnlyOnAMatch) {
    std::array<uint64_t, 1> target{5};
    std::array<uint64_t, 1> result{};
    const auto remote =
        must(b.domain->register_memory(std::as_writable_bytes(std::span(target)), kAllAccess));
    const auto local =
        must(a.domain->register_memory(std::as_writable_bytes(std::span(result)), kAllAccess));
    for (const uint64_t compare : {4, 5}) {
        client.run({.opcode = Opcode::compare_and_swap,
                    .remote = remote.remote(),
                    .compare = compare,
                    .swap_or_add = 9},
                   {local.local(0, 8)});
        EXPECT_EQ(result[0], 5);
        EXPECT_EQ(target[0], compare == 5 ? 9 : 5);
    }
}

TEST(Identity, TheGuidOutlivesARestartAndTheNumbersDoNot) {
    const auto start = [](uint64_t seed) {
        Network network(seed);
        Host host(network, "192.0.2.1");
        EXPECT_EQ(to_string(host.device->attributes().ca_guid), "02545750c0000201");
        Buffer buffer(8);
        return std::array<uint64_t, 3>{to_underlying(Side(host).queue_pair->number()),
                                       to_underlying(Memory(host, 8, 0).region.remote().key),
                                       to_underlying(host.map(buffer).range().address)};
    };
    EXPECT_EQ(start(1), start(1));
    EXPECT_THAT(start(1), testing::Pointwise(testing::Ne(), start(2)));
}

}  // namespace
}  // namespace twinpath::test
