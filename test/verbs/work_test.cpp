#include <poll.h>

#include "test/verbs/fixture.hpp"

namespace twinpath::test {
namespace {

using namespace verbs;

class Work : public VerbsTest {
protected:
    void SetUp() override { connect({.max_mtu = Mtu::b1024}); }

    WorkStatus write_to(RemoteAddress remote, size_t length) {
        client.post({.opcode = Opcode::rdma_write, .remote = remote}, length);
        return client.next_completion().status;
    }

    bool server_memory_is_untouched() const { return is_padded(server.memory, {}); }
};

class Transfer : public Work, public testing::WithParamInterface<size_t> {
protected:
    const Buffer data = pattern(GetParam(), GetParam());
};

TEST_P(Transfer, SendDeliversExactlyItsBytes) {
    copy_bytes(data, client.memory);
    server.post_receive(1, server.memory.size());
    client.post({.id = 2}, data.size());
    const Completion received = server.next_completion();
    EXPECT_EQ(received.status, WorkStatus::success);
    EXPECT_EQ(received.opcode, Opcode::receive);
    EXPECT_EQ(received.length, data.size());
    EXPECT_TRUE(is_padded(server.memory, data));
    EXPECT_EQ(client.next_completion().id, 2U);
}

TEST_P(Transfer, WriteDeliversExactlyItsBytes) {
    copy_bytes(data, client.memory);
    EXPECT_EQ(write_to(server.region.remote(), data.size()), WorkStatus::success);
    EXPECT_TRUE(is_padded(server.memory, data));
}

TEST_P(Transfer, ReadFetchesExactlyItsBytes) {
    copy_bytes(data, server.memory);
    client.post({.opcode = Opcode::rdma_read, .remote = server.region.remote()}, data.size());
    const Completion read = client.next_completion();
    EXPECT_EQ(read.status, WorkStatus::success);
    EXPECT_EQ(read.length, data.size());
    EXPECT_TRUE(is_padded(client.memory, data));
}

INSTANTIATE_TEST_SUITE_P(Bytes, Transfer, testing::Values(0, 1, 1023, 1024, 1025, 200'001),
                         testing::PrintToStringParamName());

TEST_F(Work, CompletionsBringBackIdFlagsAndContext) {
    server.post_receive(0xffff'ffff'ffff'fffe, 64, WorkFlag::consumer1);
    client.post({.id = 0x8000'0000'0000'0001, .flags = {WorkFlag::consumer0, WorkFlag::fence}}, 8);
    const Completion sent = client.next_completion();
    const Completion received = server.next_completion();
    EXPECT_EQ(sent.id, 0x8000'0000'0000'0001);
    EXPECT_EQ(sent.flags, Flags{WorkFlag::consumer0});
    EXPECT_EQ(sent.queue_pair_context, &client.queue_pair);
    EXPECT_EQ(received.id, 0xffff'ffff'ffff'fffe);
    EXPECT_EQ(received.flags, Flags{WorkFlag::consumer1});
    EXPECT_EQ(received.queue_pair_context, &server.queue_pair);
}

TEST_F(Work, GathersAndScatters) {
    copy_bytes(from_hex("01 02 03 04 05 06"), client.memory);
    const std::array gather{client.region.local(4, 2), client.region.local(0, 3)};
    const std::array scatter{server.region.local(6, 1), server.region.local(0, 4)};
    must(server.queue_pair->post_receive({.segments = scatter}));
    must(client.queue_pair->post_send({.segments = gather}));
    EXPECT_EQ(server.next_completion().length, 5U);
    EXPECT_TRUE(is_padded(server.memory, from_hex("06 01 02 03 00 00 05")));
}

TEST_F(Work, InlineDataIsCopiedAtOnceAndNeedsNoKey) {
    Buffer data = pattern(32, 1);
    const LocalSegment segment{.address = reinterpret_cast<uint64_t>(data.data()), .length = 32};
    server.post_receive(1, 64);
    must(client.queue_pair->post_send({.flags = WorkFlag::inline_data, .segments = {&segment, 1}}));
    std::ranges::fill(data, std::byte{0});
    server.next_completion();
    EXPECT_TRUE(is_padded(server.memory, pattern(32, 1)));
}

TEST_F(Work, ImmediateDataArrivesWithSendAndWrite) {
    server.post_receive(1, 64);
    server.post_receive(2, 64);
    client.post({.opcode = Opcode::send_with_immediate, .immediate = 0x01020304}, 8);
    client.post({.opcode = Opcode::rdma_write_with_immediate,
                 .remote = server.region.remote(),
                 .immediate = 5},
                3000);
    EXPECT_EQ(server.next_completion().immediate, 0x01020304U);
    const Completion written = server.next_completion();
    EXPECT_EQ(written.opcode, Opcode::receive_rdma_write_with_immediate);
    EXPECT_EQ(written.immediate, 5U);
    EXPECT_EQ(written.length, 3000U);
}

TEST_F(Work, AtomicsReturnTheOldValue) {
    if (!server.device->attributes().has_atomics) {
        GTEST_SKIP() << "the device has no atomics";
    }
    const auto old_value = [&](Opcode opcode, uint64_t compare, uint64_t operand) {
        client.post({.opcode = opcode,
                     .remote = server.region.remote(),
                     .compare = compare,
                     .swap_or_add = operand},
                    sizeof(uint64_t));
        EXPECT_EQ(client.next_completion().status, WorkStatus::success);
        return std::bit_cast<uint64_t>(*load<Reserved<8>>(client.memory));
    };
    EXPECT_EQ(old_value(Opcode::fetch_and_add, 0, 5), 0U);
    EXPECT_EQ(old_value(Opcode::compare_and_swap, 4, 9), 5U);
    EXPECT_EQ(old_value(Opcode::compare_and_swap, 5, 7), 5U);
    EXPECT_EQ(old_value(Opcode::fetch_and_add, 0, 0), 7U);
}

TEST_F(Work, ASignalledRequestFreesTheUnsignalledBeforeIt) {
    for (uint64_t round = 0; round < 3; ++round) {
        for (uint32_t i = 1; i < kQueueDepth; ++i) {
            client.post({.id = 99, .opcode = Opcode::rdma_write, .flags = WorkFlag::unsignalled},
                        0);
        }
        client.post({.id = round, .opcode = Opcode::rdma_write}, 0);
        EXPECT_TRUE(fails_with(client.queue_pair->post_send({}), Errc::exhausted));
        EXPECT_EQ(client.next_completion().id, round);
    }
    EXPECT_TRUE(client.has_no_completion());
}

TEST_F(Work, ASendWaitsForALateReceive) {
    client.post({}, 8);
    EXPECT_TRUE(client.has_no_completion());
    server.post_receive(1, 8);
    EXPECT_EQ(client.next_completion().status, WorkStatus::success);
}

TEST_F(Work, AMessageLongerThanItsReceiveFailsAtBothEnds) {
    server.post_receive(1, 8);
    client.post({}, 9);
    EXPECT_NE(server.next_completion().status, WorkStatus::success);
    EXPECT_NE(client.next_completion().status, WorkStatus::success);
}

TEST_F(Work, AFailureCompletesEvenIfUnsignalledAndFlushesTheRest) {
    client.post({.id = 1,
                 .opcode = Opcode::rdma_write,
                 .flags = {WorkFlag::unsignalled, WorkFlag::consumer1},
                 .remote = server.region.remote(server.memory.size() - 1)},
                2);
    client.post({.id = 2, .opcode = Opcode::rdma_read, .remote = server.region.remote()}, 8);
    const Completion failed = client.next_completion();
    EXPECT_EQ(failed.id, 1U);
    EXPECT_EQ(failed.status, WorkStatus::remote_access_error);
    EXPECT_EQ(failed.flags, Flags{WorkFlag::consumer1});
    const Completion flushed = client.next_completion();
    EXPECT_EQ(flushed.status, WorkStatus::flushed);
    EXPECT_EQ(flushed.opcode, Opcode::rdma_read);
    EXPECT_EQ(client.queue_pair->query().state, QpState::error);
}

TEST_F(Work, WorkPostedInTheErrorStateIsFlushed) {
    client.queue_pair->move_to_error();
    settle();
    client.post_receive(1, 8);
    EXPECT_EQ(client.next_completion().status, WorkStatus::flushed);
    client.post({.id = 2}, 8);
    EXPECT_EQ(client.next_completion().status, WorkStatus::flushed);
}

TEST_F(Work, AFastRegisteredKeyWorksUntilItIsReset) {
    const DmaMapping mapping =
        must(must(server.context->dma_adapter())->map(server.memory, DmaDirection::bidirectional));
    MemoryRegion region = must(server.domain->fast_register(mapping, kAllAccess));
    const RemoteAddress remote = region.remote();
    EXPECT_EQ(write_to(remote, 8), WorkStatus::success);
    region.reset();
    region = must(server.domain->fast_register(mapping, kAllAccess));
    copy_bytes(pattern(8, 1), client.memory);
    EXPECT_EQ(write_to(remote, 8), WorkStatus::remote_access_error);
    EXPECT_TRUE(server_memory_is_untouched());
}

TEST_F(Work, AKeyGrantsOnlyItsRights) {
    const MemoryRegion region =
        must(server.domain->register_memory(server.memory, Access::remote_read));
    copy_bytes(pattern(8, 1), client.memory);
    EXPECT_EQ(write_to(region.remote(), 8), WorkStatus::remote_access_error);
    EXPECT_TRUE(server_memory_is_untouched());
}

TEST_F(Work, ARemoteKeyOfAnotherContextIsRefused) {
    const auto context = must(server.device->um_open_ca({}));
    const auto domain = must(context->create_protection_domain(nullptr));
    const MemoryRegion region = must(domain->register_memory(server.memory, kAllAccess));
    copy_bytes(pattern(8, 1), client.memory);
    EXPECT_EQ(write_to(region.remote(), 8), WorkStatus::remote_access_error);
    EXPECT_TRUE(server_memory_is_untouched());
}

TEST_F(Work, ALocalKeyOfAnotherDomainIsRefused) {
    const auto domain = must(client.context->create_protection_domain(nullptr));
    client.region = must(domain->register_memory(client.memory, kAllAccess));
    copy_bytes(pattern(8, 1), client.memory);
    // Soft-RoCE flushes the request that failed along with the rest.
    EXPECT_THAT(write_to(server.region.remote(), 8),
                testing::AnyOf(WorkStatus::local_protection_error, WorkStatus::flushed));
    EXPECT_TRUE(server_memory_is_untouched());
}

TEST_F(Work, WorkRequestsInvalidateFastRegisteredKeys) {
    const DmaMapping mapping =
        must(must(server.context->dma_adapter())->map(server.memory, DmaDirection::bidirectional));
    const MemoryRegion first = must(server.domain->fast_register(mapping, kAllAccess));
    const MemoryRegion second = must(server.domain->fast_register(mapping, kAllAccess));
    const auto posted = server.queue_pair->post_send(
        {.opcode = Opcode::local_invalidate, .invalidate = first.remote().key});
    SKIP_IF_UNSUPPORTED(posted);
    EXPECT_EQ(server.next_completion().status, WorkStatus::success);

    server.post_receive(1, 8);
    client.post({.opcode = Opcode::send_with_invalidate, .invalidate = second.remote().key}, 8);
    EXPECT_EQ(server.next_completion().invalidated, second.remote().key);
    client.next_completion();
    EXPECT_EQ(write_to(first.remote(), 8), WorkStatus::remote_access_error);
}

TEST_F(Work, APhysicalRegionJoinsItsRanges) {
    const DmaMapping mapping =
        must(must(server.context->dma_adapter())->map(server.memory, DmaDirection::bidirectional));
    const DmaAddress start = mapping.range().address;
    const std::array ranges{DmaRange{DmaAddress{to_underlying(start) + 4}, 2}, DmaRange{start, 2}};
    const auto region = server.domain->register_physical(ranges, 0x1000, kAllAccess);
    SKIP_IF_UNSUPPORTED(region);
    copy_bytes(from_hex("01 02 03 04"), client.memory);
    EXPECT_EQ(write_to(region->remote(), 4), WorkStatus::success);
    EXPECT_TRUE(is_padded(server.memory, from_hex("03 04 00 00 01 02")));
}

TEST_F(Work, RefusesMalformedRequests) {
    const std::vector<LocalSegment> four(4, client.region.local(0, 1));
    const LocalSegment large = client.region.local(0, 4096);
    QueuePair& queue_pair = *client.queue_pair;
    EXPECT_TRUE(fails_with(queue_pair.post_send({.segments = four}), Errc::invalid_argument));
    EXPECT_TRUE(fails_with(queue_pair.post_receive({.segments = four}), Errc::invalid_argument));
    EXPECT_TRUE(
        fails_with(queue_pair.post_send({.opcode = Opcode::receive}), Errc::invalid_argument));
    EXPECT_TRUE(
        fails_with(queue_pair.post_send({.flags = WorkFlag::inline_data, .segments = {&large, 1}}),
                   Errc::invalid_argument));
    EXPECT_EQ(write_to({}, 0), WorkStatus::success);
}

TEST_F(Work, AnArmedQueueWakesOnce) {
    client.completions->arm(WakeOn::any);
    write_to({}, 0);
    await([&] { return client.wake_ups > 0; });
    write_to({}, 0);
    settle();
    EXPECT_EQ(client.wake_ups, 1);
}

TEST_F(Work, OnlyASolicitedMessageWakesAQueueArmedForIt) {
    server.post_receive(1, 8);
    server.post_receive(2, 8);
    server.completions->arm(WakeOn::solicited);
    client.post({}, 8);
    server.next_completion();
    settle();
    EXPECT_EQ(server.wake_ups, 0);
    client.post({.flags = WorkFlag::solicited}, 8);
    await([&] { return server.wake_ups == 1; });
}

TEST_F(Work, LocalSolicitedWorkWakesAQueueArmedForSolicitedEvents) {
    server.post_receive(1, 8, WorkFlag::local_solicited);
    server.completions->arm(WakeOn::solicited);
    client.completions->arm(WakeOn::solicited);
    client.post({.flags = WorkFlag::local_solicited}, 8);
    await([&] { return client.wake_ups == 1 && server.wake_ups == 1; });
    EXPECT_EQ(server.next_completion().id, 1U);
}

TEST_F(Work, AWakeUpMayCloseItsOwnContext) {
    client.on_wake = [&] { client.context.reset(); };
    client.completions->arm(WakeOn::any);
    client.post({.opcode = Opcode::rdma_write}, 0);
    await([&] { return server.disconnected; });
    EXPECT_EQ(client.device->usage(), DeviceUsage{});
}

using Queues = VerbsTest;

TEST_F(Queues, AChannelMakesItsDescriptorReadable) {
    const auto channel = must(client.context->create_completion_channel(nullptr));
    client.queue_pair.reset();
    client.completions = must(client.context->create_completion_queue(
        {.capacity = kQueueDepth, .consumer_context = &server, .channel = channel.get()}));
    client.renew_queue_pair(client.queue_pair_options());
    connect();
    pollfd readable{.fd = channel->file_descriptor(), .events = POLLIN};
    client.completions->arm(WakeOn::any);
    EXPECT_EQ(channel->take_event(), std::nullopt);

    client.post({.opcode = Opcode::rdma_write}, 0);
    client.next_completion();
    settle();
    EXPECT_EQ(poll(&readable, 1, 0), 1);
    EXPECT_EQ(channel->take_event(), ConsumerContext{&server});
    EXPECT_EQ(poll(&readable, 1, 0), 0);
}

TEST_F(Queues, AnOverrunIsReportedAndStopsTheQueuePair) {
    client.queue_pair.reset();
    client.completions =
        must(client.context->create_completion_queue({.capacity = 1, .consumer_context = &server}));
    QueuePairOptions options = client.queue_pair_options();
    options.send_depth = 256;  // a device may round a CQ up, but not this far
    client.renew_queue_pair(options);
    connect();
    for (uint32_t i = 0; i < options.send_depth; ++i) {
        client.post({.opcode = Opcode::rdma_write}, 0);
    }
    await([&] { return !client.events.empty(); });
    EXPECT_EQ(client.events[0].kind, EventKind::cq_overrun);
    EXPECT_EQ(client.events[0].ca_context, &client);
    EXPECT_EQ(client.events[0].object_context, &server);
    EXPECT_EQ(client.queue_pair->query().state, QpState::error);
}

TEST_F(Queues, ASharedReceiveQueueServesAndWarnsWhenLow) {
    const auto shared =
        must(server.domain->create_shared_receive_queue({.depth = 4, .consumer_context = &client}));
    QueuePairOptions options = server.queue_pair_options();
    options.shared_receives = shared.get();
    server.renew_queue_pair(options);
    const LocalSegment segment = server.region.local(0, 8);
    for (uint64_t id = 0; id < 4; ++id) {
        must(shared->post_receive({.id = id, .segments = {&segment, 1}}));
    }
    EXPECT_TRUE(fails_with(shared->post_receive({}), Errc::exhausted));
    EXPECT_FALSE(server.queue_pair->post_receive({}));
    must(shared->arm_limit(2));
    connect();
    for (uint64_t id = 0; id < 3; ++id) {
        client.post({}, 8);
        const Completion received = server.next_completion();
        EXPECT_EQ(received.id, id);
        EXPECT_EQ(received.queue_pair_context, &server.queue_pair);
    }
    await([&] { return !server.events.empty(); });
    EXPECT_EQ(server.events[0].kind, EventKind::srq_limit_reached);
    EXPECT_EQ(server.events[0].object_context, &client);
}

TEST_F(Queues, ADatagramArrivesBehindItsRouteHeader) {
    constexpr QKey kKey{0x1234};
    for (Peer* peer : {&client, &server}) {
        QueuePairOptions options = peer->queue_pair_options();
        options.type = QpType::unreliable_datagram;
        peer->queue_pair = must(peer->domain->create_queue_pair(options));
        must(peer->queue_pair->move_to_init({.queue_key = kKey}));
        must(peer->queue_pair->move_to_ready_to_receive({}));
        must(peer->queue_pair->move_to_ready_to_send({}));
    }
    const Buffer data = pattern(100, 1);
    copy_bytes(data, client.memory);
    server.post_receive(1, 1024);
    const DatagramDestination destination{server.address(), server.queue_pair->number(), kKey};
    client.post({.destination = &destination}, data.size());
    const Completion received = server.next_completion();
    EXPECT_EQ(received.length, kGlobalRouteHeaderSize + data.size());
    EXPECT_EQ(received.source_queue_pair, client.queue_pair->number());
    EXPECT_TRUE(is_padded(Bytes(server.memory).subspan(kGlobalRouteHeaderSize), data));
    EXPECT_TRUE(fails_with(client.queue_pair->post_send({}), Errc::invalid_argument));
}

}  // namespace
}  // namespace twinpath::test
