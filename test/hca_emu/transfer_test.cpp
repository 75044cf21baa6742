// Reliable connections between two emulated HCAs, over networks good and bad.

#include "test/hca_emu/testbed.hpp"

namespace twinpath::test {
namespace {

using emu::FaultDirection;
using emu::FaultKind;

constexpr size_t kMtu = 4096;

struct Conditions {
    std::string name;
    std::vector<emu::LinkFault> faults;
};

void PrintTo(const Conditions& conditions, std::ostream* out) {
    *out << conditions.name;
}

const emu::LinkFault kLoss{.kind = FaultKind::loss, .probability = 0.05};
const emu::LinkFault kDuplication{.kind = FaultKind::duplicate, .probability = 0.1};
const emu::LinkFault kReordering{.kind = FaultKind::reorder, .probability = 0.05};

struct Transfers : testing::TestWithParam<Conditions> {
    Transfers() {
        connect(client, server);
        for (const emu::LinkFault& fault : GetParam().faults) {
            a.link->inject(fault);
        }
    }

    void expect_exact_transfer(Opcode opcode, size_t size) {
        SCOPED_TRACE(testing::Message() << size << " bytes");
        Memory local(a, size + 1, size);
        Memory remote(b, size + 1, size + 1);
        if (opcode == Opcode::send) {
            server.post_receive({remote.all()});
        }
        ASSERT_EQ(client.run({.opcode = opcode, .remote = remote.region.remote()},
                             {local.region.local(0, size)}),
                  WorkStatus::success);
        const Memory& from = opcode == Opcode::rdma_read ? remote : local;
        const Memory& to = opcode == Opcode::rdma_read ? local : remote;
        EXPECT_TRUE(from.is_untouched());
        EXPECT_TRUE(
            same_bytes(ConstBytes(to.bytes).first(size), ConstBytes(from.bytes).first(size)));
        EXPECT_EQ(to.bytes.back(), to.original.back());
        if (opcode == Opcode::send) {
            EXPECT_EQ(server.next_completion().length, size);
        }
    }

    void expect_exact_transfers(Opcode opcode) {
        for (int round = 0; round < 10; ++round) {
            for (const size_t size : {size_t{0}, size_t{1}, kMtu - 1, kMtu, kMtu + 1}) {
                expect_exact_transfer(opcode, size);
            }
        }
        expect_exact_transfer(opcode, 8 * kMiB);
        network.scheduler.run_for(1s);
        EXPECT_THAT(client.poll(), testing::IsEmpty());
        EXPECT_THAT(server.poll(), testing::IsEmpty());
        EXPECT_EQ(server.state(), QpState::ready_to_send);
        EXPECT_EQ(a.counter("retransmitted_packets") == 0, GetParam().name == "clean");
    }

    Network network;
    Host a{network, "10.0.0.1", {.first_psn = Psn(0xfffff0)}};
    Host b{network, "10.0.0.2", {.first_psn = Psn(0xfffff0)}};
    Side client{a};
    Side server{b};
};

TEST_P(Transfers, SendsArriveExactlyAcrossThePsnWrap) {
    expect_exact_transfers(Opcode::send);
}

TEST_P(Transfers, WritesArriveExactlyAcrossThePsnWrap) {
    expect_exact_transfers(Opcode::rdma_write);
}

TEST_P(Transfers, ReadsArriveExactlyAcrossThePsnWrap) {
    expect_exact_transfers(Opcode::rdma_read);
}

// One end's part in a round of work of every kind, with a slot of memory for each request.
struct MixedLoad {
    static constexpr size_t kSlots = 48;
    static constexpr size_t kSlotSize = 20 * kMtu;

    MixedLoad(Side& own, Side& other, uint64_t seed)
        : side(own),
          random(seed),
          local(own.host, kSlots * kSlotSize, seed),
          remote(other.host, kSlots * kSlotSize, seed + 1),
          counter(other.host, sizeof(uint64_t), seed) {
        std::ranges::fill(counter.bytes, std::byte{});
        constexpr std::array kOpcodes{Opcode::send, Opcode::rdma_write, Opcode::rdma_read,
                                      Opcode::fetch_and_add};
        for (size_t slot = 0; slot < kSlots; ++slot) {
            const Opcode opcode = kOpcodes[random.below(kOpcodes.size())];
            const bool is_atomic = opcode == Opcode::fetch_and_add;
            const size_t offset = slot * kSlotSize;
            sizes.push_back(is_atomic ? sizeof(uint64_t) : random.below(kSlotSize));
            if (opcode == Opcode::send) {
                other.post_receive({remote.region.local(offset, kSlotSize)});
            }
            side.post({.id = slot,
                       .opcode = opcode,
                       .remote = is_atomic ? counter.region.remote() : remote.region.remote(offset),
                       .swap_or_add = 1},
                      {local.region.local(offset, sizes.back())});
        }
    }

    void expect_each_done_once_in_order() {
        uint64_t additions = 0;
        for (size_t slot = 0; slot < kSlots;) {
            const Completion completion = side.next_completion();
            ASSERT_EQ(completion.status, WorkStatus::success);
            if (completion.opcode == Opcode::receive) {
                continue;
            }
            ASSERT_EQ(completion.id, slot);
            const auto part = [&](const Buffer& buffer) {
                return ConstBytes(buffer).subspan(slot * kSlotSize, sizes[slot]);
            };
            if (completion.opcode == Opcode::fetch_and_add) {
                EXPECT_TRUE(same_bytes(part(local.bytes), std::as_bytes(std::span(&additions, 1))));
                ++additions;
            } else {
                EXPECT_TRUE(same_bytes(part(local.bytes), part(remote.bytes)));
            }
            ++slot;
        }
        EXPECT_TRUE(same_bytes(counter.bytes, std::as_bytes(std::span(&additions, 1))));
    }

    Side& side;
    Random random;
    Memory local;
    Memory remote;
    Memory counter;
    std::vector<size_t> sizes;
};

TEST_P(Transfers, MixedWorkInBothDirectionsIsDoneOnceAndInOrder) {
    for (uint64_t seed = 0; seed < 12; seed += 4) {
        SCOPED_TRACE(testing::Message() << "seed " << seed);
        MixedLoad forward(client, server, seed);
        MixedLoad backward(server, client, seed + 2);
        forward.expect_each_done_once_in_order();
        backward.expect_each_done_once_in_order();
        client.poll();
    }
}

INSTANTIATE_TEST_SUITE_P(Network, Transfers,
                         testing::Values(Conditions{"clean"}, Conditions{"loss", {kLoss}},
                                         Conditions{"reordering", {kReordering}},
                                         Conditions{"all", {kLoss, kDuplication, kReordering}}),
                         testing::PrintToStringParamName());

using Recovery = ConnectedPair;

TEST_F(Recovery, ALostPacketIsSentAgainWithinMilliseconds) {
    a.link->inject({.kind = FaultKind::cut, .duration = 1ms});
    const Instant start = network.scheduler.now();
    EXPECT_EQ(client.run({.opcode = Opcode::rdma_write}), WorkStatus::success);
    EXPECT_LT(network.scheduler.now() - start, 5ms);
    EXPECT_EQ(client.queue_pair->query().retransmitted_packets, 1);
}

TEST_F(Recovery, RetriesForEverAndSendsLittleMeanwhile) {
    Memory local(a, kMiB, 1);
    Memory remote(b, kMiB, 2);
    b.link->inject({.kind = FaultKind::cut, .duration = 60s});
    const Instant start = network.scheduler.now();
    EXPECT_EQ(
        client.run({.opcode = Opcode::rdma_write, .remote = remote.region.remote()}, {local.all()}),
        WorkStatus::success);
    EXPECT_LT(network.scheduler.now() - start, 60s + 100ms);
    EXPECT_LT(a.counter("retransmitted_packets"), 2000);
    EXPECT_TRUE(same_bytes(local.bytes, remote.bytes));
}

TEST_F(Recovery, JumpsForwardWhenOnlyTheAcknowledgementsWereLost) {
    a.link->inject({.kind = FaultKind::cut, .direction = FaultDirection::in, .duration = 1ms});
    for (int i = 0; i < 19; ++i) {
        client.post({.opcode = Opcode::rdma_write, .flags = WorkFlag::unsignalled});
    }
    EXPECT_EQ(client.run({.opcode = Opcode::rdma_write}), WorkStatus::success);
    EXPECT_LE(a.counter("retransmitted_packets"), 2);
}

TEST_F(Recovery, TheTimeoutFollowsAPathThatSlowsDown) {
    a.link->inject({.kind = FaultKind::delay, .time = 10ms});
    for (int i = 0; i < 5; ++i) {
        client.run({.opcode = Opcode::rdma_write});
    }
    const uint64_t while_learning = a.counter("ack_timeouts");
    for (int i = 0; i < 50; ++i) {
        ASSERT_EQ(client.run({.opcode = Opcode::rdma_write}), WorkStatus::success);
    }
    EXPECT_EQ(a.counter("ack_timeouts"), while_learning);
}

TEST_F(Recovery, ASendWaitsForAReceive) {
    Memory local(a, 3 * kMtu, 1);
    Memory remote(b, 3 * kMtu, 2);
    client.post({}, {local.all()});
    network.scheduler.run_for(50ms);
    EXPECT_GT(a.counter("rnr_naks_received"), 7);
    server.post_receive({remote.all()});
    EXPECT_EQ(client.next_completion(1ms).status, WorkStatus::success);
    EXPECT_TRUE(same_bytes(local.bytes, remote.bytes));
}

TEST_F(Recovery, ALostFatalNakIsRepeated) {
    Memory local(a, 8, 1);
    a.link->inject({.kind = FaultKind::cut, .direction = FaultDirection::in, .duration = 1ms});
    EXPECT_EQ(client.run({.opcode = Opcode::rdma_write}, {local.all()}),
              WorkStatus::remote_access_error);
}

struct LimitedRetries : TwoHosts {
    // Three times 67 ms.
    LimitedRetries() { connect(client, server, {.connection = {.retry_count = 2}}); }

    Side client{a};
    Side server{b};
};

TEST_F(LimitedRetries, GiveUpAfterTheirAckTimeoutsAndFlushTheRest) {
    b.link->inject({.kind = FaultKind::cut});
    const Instant start = network.scheduler.now();
    client.post({.opcode = Opcode::rdma_write});
    EXPECT_EQ(client.run({.opcode = Opcode::rdma_write}), WorkStatus::retries_exceeded);
    EXPECT_EQ(network.scheduler.now() - start, 3 * (4096ns * (1 << 14)));
    EXPECT_EQ(client.next_completion().status, WorkStatus::flushed);
    EXPECT_EQ(client.state(), QpState::error);
}

TEST_F(LimitedRetries, DoNotCountTimeInWhichTheProcessWasStalled) {
    b.link->inject({.kind = FaultKind::cut});
    client.post({.opcode = Opcode::rdma_write});
    for (int stall = 0; stall < 10; ++stall) {
        network.settle();
        network.scheduler.stall_for(5s);
    }
    b.link->clear();
    EXPECT_EQ(client.next_completion().status, WorkStatus::success);
}

using FlowControl = TwoHosts;

TEST_F(FlowControl, BusyQueuePairsShareTheReceiveBufferFairly) {
    Memory local(a, 4 * kMiB, 1);
    Memory remote(b, 4 * kMiB, 2);
    std::vector<std::unique_ptr<Side>> clients;
    std::vector<std::unique_ptr<Side>> servers;
    for (int i = 0; i < 4; ++i) {
        connect(*clients.emplace_back(std::make_unique<Side>(a)),
                *servers.emplace_back(std::make_unique<Side>(b)));
    }
    const Instant start = network.scheduler.now();
    for (const auto& client : clients) {
        client->post({.opcode = Opcode::rdma_write, .remote = remote.region.remote()},
                     {local.all()});
    }
    for (const auto& client : clients) {
        EXPECT_EQ(client->next_completion().status, WorkStatus::success);
    }
    EXPECT_EQ(a.counter("retransmitted_packets"), 0);
    EXPECT_LT(network.scheduler.now() - start, 5ms);
}

TEST_F(FlowControl, TheWindowShrinksToFitAPeerWithASmallerBuffer) {
    Host small(network, "10.0.0.3", {.link = {.receive_capacity = 8 * kMtu}});
    Side client(a);
    Side server(small);
    connect(client, server);
    Memory local(a, 8 * kMiB, 1);
    Memory remote(small, 8 * kMiB, 2);
    EXPECT_EQ(
        client.run({.opcode = Opcode::rdma_write, .remote = remote.region.remote()}, {local.all()}),
        WorkStatus::success);
    EXPECT_TRUE(same_bytes(local.bytes, remote.bytes));
    EXPECT_THAT(a.counter("retransmitted_packets"),
                testing::AllOf(testing::Gt(0), testing::Lt(8 * kMiB / kMtu / 3)));
}

TEST_F(FlowControl, ALinkThatTakesOnePacketAtATimeLosesNothing) {
    Host slow(network, "10.0.0.3", {.link = {.send_queue_packets = 1}});
    Side client(a);
    Side server(slow);
    connect(client, server);
    MixedLoad forward(client, server, 1);
    MixedLoad backward(server, client, 3);
    forward.expect_each_done_once_in_order();
    backward.expect_each_done_once_in_order();
    EXPECT_EQ(slow.counter("retransmitted_packets"), 0);
}

}  // namespace
}  // namespace twinpath::test
