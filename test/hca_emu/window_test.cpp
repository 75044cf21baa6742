// Memory windows, and regions that change.

#include "test/hca_emu/testbed.hpp"

namespace twinpath::test {
namespace {

struct Windows : ConnectedPair {
    static constexpr size_t kStart = 100;
    static constexpr size_t kLength = 64;

    WindowBinding binding_for(const MemoryRegion& window, uint32_t tag = 1) const {
        const uint32_t key = (to_underlying(window.remote().key) & ~0xffU) | tag;
        return {.key = RKey{key},
                .region = region.description().local_key,
                .address = region.remote(kStart).address,
                .length = kLength,
                .access = Access::remote_write};
    }

    WorkStatus bind(const WindowBinding& binding) {
        return server.run({.opcode = Opcode::bind_window, .binding = &binding});
    }

    WorkStatus write(Side& from, const RemoteAddress& to) {
        return from.run({.opcode = Opcode::rdma_write, .remote = to}, {source.all()});
    }

    void expect_refused(const RemoteAddress& to) {
        EXPECT_EQ(write(client, to), WorkStatus::remote_access_error);
        EXPECT_EQ(buffer, pattern(buffer.size(), 2));
    }

    bool holds_source() const {
        return same_bytes(ConstBytes(buffer).subspan(kStart, kLength), source.bytes);
    }

    Memory source{a, kLength, 1};
    Buffer buffer = pattern(4096, 2);
    MemoryRegion region =
        must(b.domain->register_memory(buffer, {Access::local_write, Access::window_bind}));
    MemoryRegion type1 = must(b.domain->allocate_window(WindowType::type1));
    MemoryRegion type2 = must(b.domain->allocate_window(WindowType::type2));
    WindowBinding usual = binding_for(type2);
};

TEST_F(Windows, GiveRightsThatTheRegionsOwnKeyLacks) {
    ASSERT_EQ(bind(usual), WorkStatus::success);
    EXPECT_TRUE(region.has_windows());
    EXPECT_EQ(write(client, {usual.address, usual.key}), WorkStatus::success);
    EXPECT_TRUE(holds_source());
    EXPECT_EQ(write(client, region.remote(kStart)), WorkStatus::remote_access_error);
}

TEST_F(Windows, MayBeAddressedFromZero) {
    usual.is_zero_based = true;
    ASSERT_EQ(bind(usual), WorkStatus::success);
    EXPECT_EQ(write(client, {0, usual.key}), WorkStatus::success);
    EXPECT_TRUE(holds_source());
}

TEST_F(Windows, ReachNothingBeyondTheirRange) {
    ASSERT_EQ(bind(usual), WorkStatus::success);
    expect_refused({usual.address + 1, usual.key});
}

TEST_F(Windows, RefuseTheKeyOfAnEarlierBinding) {
    ASSERT_EQ(bind(binding_for(type1, 1)), WorkStatus::success);
    ASSERT_EQ(bind(binding_for(type1, 2)), WorkStatus::success);
    expect_refused({usual.address, binding_for(type1, 1).key});
}

TEST_F(Windows, AreClosedByASendWithInvalidate) {
    ASSERT_EQ(bind(usual), WorkStatus::success);
    server.post_receive();
    ASSERT_EQ(client.run({.opcode = Opcode::send_with_invalidate, .invalidate = usual.key}),
              WorkStatus::success);
    EXPECT_EQ(server.next_completion().invalidated, usual.key);
    EXPECT_FALSE(region.has_windows());
    expect_refused({usual.address, usual.key});
}

TEST_F(Windows, DieWithTheirRegion) {
    ASSERT_EQ(bind(usual), WorkStatus::success);
    region.reset();
    expect_refused({usual.address, usual.key});
}

TEST_F(Windows, HaveNoLocalKey) {
    ASSERT_EQ(bind(usual), WorkStatus::success);
    EXPECT_EQ(server.run({}, {{usual.address, 1, LKey{to_underlying(usual.key)}}}),
              WorkStatus::local_protection_error);
}

TEST_F(Windows, OnlyType1ServesAnotherQueuePair) {
    Side other_client(a);
    Side other_server(b);
    connect(other_client, other_server);
    ASSERT_EQ(bind(binding_for(type1)), WorkStatus::success);
    ASSERT_EQ(bind(usual), WorkStatus::success);
    EXPECT_EQ(write(other_client, {usual.address, binding_for(type1).key}), WorkStatus::success);
    EXPECT_EQ(write(other_client, {usual.address, usual.key}), WorkStatus::remote_access_error);
}

TEST_F(Windows, Type2IsBoundAgainOnlyOnceItIsInvalidated) {
    ASSERT_EQ(bind(usual), WorkStatus::success);
    ASSERT_EQ(server.run({.opcode = Opcode::local_invalidate, .invalidate = usual.key}),
              WorkStatus::success);
    EXPECT_EQ(bind(binding_for(type2, 2)), WorkStatus::success);
    EXPECT_EQ(bind(binding_for(type2, 3)), WorkStatus::window_bind_error);
}

TEST_F(Windows, CannotBeBoundPastTheirRegion) {
    usual.length = buffer.size() - kStart + 1;
    EXPECT_EQ(bind(usual), WorkStatus::window_bind_error);
}

TEST_F(Windows, CannotBeBoundToARegionThatDoesNotAllowIt) {
    must(b.domain->register_again(region, buffer, region.remote().address, Access::local_write));
    EXPECT_EQ(bind(usual), WorkStatus::window_bind_error);
}

TEST_F(Windows, CannotLetPeersWriteWhatTheHostMayNot) {
    must(b.domain->register_again(region, buffer, region.remote().address, Access::window_bind));
    EXPECT_EQ(bind(usual), WorkStatus::window_bind_error);
}

TEST_F(Windows, KeepTheirRegionFromChanging) {
    ASSERT_EQ(bind(usual), WorkStatus::success);
    EXPECT_TRUE(
        fails_with(b.domain->register_again(region, Bytes(buffer).first(1), 0, {}), Errc::in_use));
}

TEST_F(Windows, ARegionKeepsItsKeyAtAnotherAddress) {
    const RKey key = region.remote().key;
    must(b.domain->register_again(region, buffer, 0x5000, kAllAccess));
    EXPECT_EQ(write(client, {0x5000 + kStart, key}), WorkStatus::success);
    EXPECT_TRUE(holds_source());
    EXPECT_EQ(b.device->usage().memory_regions, 1);
}

}  // namespace
}  // namespace twinpath::test
