// What rdma-core's own suite leaves out: errors, events, faults and threads.

#include <fcntl.h>
#include <sys/mman.h>

#include <thread>

#include "test/tools/preload/fixture.hpp"

namespace twinpath::test {
namespace {

using Verbs = ConnectedEnds;

TEST_F(Verbs, WhatIsNotSupportedSaysSo) {
    ibv_qp_init_attr unreliable{
        .send_cq = client.completions, .recv_cq = client.completions, .qp_type = IBV_QPT_UC};
    EXPECT_EQ(ibv_create_qp(client.domain, &unreliable), nullptr);
    EXPECT_EQ(errno, EOPNOTSUPP);
    EXPECT_EQ(ibv_reg_mr(client.domain, &unreliable, 1, IBV_ACCESS_ON_DEMAND), nullptr);
    EXPECT_EQ(errno, EOPNOTSUPP);
    const ibv_gid group{};
    EXPECT_EQ(ibv_attach_mcast(client.queue_pair, &group, 0), EOPNOTSUPP);
    ibv_qp_attr draining{.qp_state = IBV_QPS_SQD};
    EXPECT_EQ(ibv_modify_qp(client.queue_pair, &draining, IBV_QP_STATE), EOPNOTSUPP);
    EXPECT_EQ(client.post(IBV_WR_SEND, server, IBV_SEND_IP_CSUM), EOPNOTSUPP);
    EXPECT_EQ(client.post(IBV_WR_TSO, server), EINVAL);
}

TEST_F(Verbs, MemoryThatTheHcaCouldNotReachIsRefused) {
    void* page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT_EQ(ibv_reg_mr(client.domain, page, 1, IBV_ACCESS_LOCAL_WRITE), nullptr);
    EXPECT_EQ(errno, EFAULT);
    EXPECT_EQ(ibv_dereg_mr(ibv_reg_mr(client.domain, page, 1, 0)), 0);
    munmap(page, 1);
    EXPECT_EQ(ibv_reg_mr(client.domain, page, 1, 0), nullptr);
    EXPECT_EQ(errno, EFAULT);
}

TEST_F(Verbs, WhatIsInUseIsNotDestroyed) {
    EXPECT_EQ(ibv_dealloc_pd(client.domain), EBUSY);
    EXPECT_EQ(ibv_destroy_cq(client.completions), EBUSY);
    EXPECT_EQ(ibv_destroy_comp_channel(client.channel), EBUSY);
    EXPECT_EQ(ibv_destroy_qp(client.queue_pair), 0);
    EXPECT_EQ(ibv_destroy_cq(client.completions), 0);
    EXPECT_EQ(ibv_destroy_comp_channel(client.channel), 0);
    EXPECT_EQ(ibv_dereg_mr(client.region), 0);
    EXPECT_EQ(ibv_dealloc_pd(client.domain), 0);
}

TEST(Transitions, OneThatIsRefusedChangesNothing) {
    const End end(0);
    ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT, .port_num = 2};
    constexpr int kForInit = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    EXPECT_EQ(ibv_modify_qp(end.queue_pair, &attributes, kForInit), EINVAL);
    attributes.port_num = 1;
    EXPECT_EQ(ibv_modify_qp(end.queue_pair, &attributes, IBV_QP_STATE), EINVAL);
    EXPECT_EQ(ibv_modify_qp(end.queue_pair, &attributes, kForInit | IBV_QP_QKEY), EINVAL);
    EXPECT_EQ(end.state(), IBV_QPS_RESET);
    EXPECT_EQ(ibv_modify_qp(end.queue_pair, &attributes, kForInit), 0);
}

TEST_F(Verbs, RightsCanBeTakenFromAWorkingQueuePair) {
    ibv_qp_attr no_rights{};
    ASSERT_EQ(ibv_modify_qp(server.queue_pair, &no_rights, IBV_QP_ACCESS_FLAGS), 0);
    ASSERT_EQ(client.post(IBV_WR_RDMA_WRITE, server), 0);
    EXPECT_EQ(client.next_completion().status, IBV_WC_REM_ACCESS_ERR);
    const ibv_async_event event = server.next_event();
    EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
    EXPECT_EQ(event.element.qp, server.queue_pair);
}

TEST_F(Verbs, ABatchThatDoesNotFitPostsNothing) {
    ibv_qp_ex* extended = ibv_qp_to_qp_ex(client.queue_pair);
    const auto post_batch = [&](size_t first, size_t count) {
        ibv_wr_start(extended);
        for (size_t index = first; index < first + count; ++index) {
            extended->wr_flags = IBV_SEND_SIGNALED;
            ibv_wr_rdma_write(extended, server.region->rkey,
                              reinterpret_cast<uintptr_t>(&server.memory[index]));
            uint64_t value = index;
            ibv_wr_set_inline_data(extended, &value, sizeof(value));
        }
        return ibv_wr_complete(extended);
    };
    EXPECT_EQ(post_batch(3, 5), ENOMEM);
    ASSERT_EQ(post_batch(1, 2), 0);
    EXPECT_EQ(client.next_completion().status, IBV_WC_SUCCESS);
    EXPECT_EQ(client.next_completion().status, IBV_WC_SUCCESS);
    EXPECT_THAT(std::span(server.memory).first(4), testing::ElementsAre(0, 1, 2, 0));
}

TEST_F(Verbs, ABurstLeavesBeforeItsQueuePairIsDestroyed) {
    for (int index = 0; index < 3; ++index) {
        ASSERT_EQ(server.post_receive(), 0);
    }
    for (int index = 0; index < 3; ++index) {
        ASSERT_EQ(client.post(IBV_WR_SEND, server), 0);
    }
    ASSERT_EQ(ibv_destroy_qp(client.queue_pair), 0);
    for (int index = 0; index < 3; ++index) {
        EXPECT_EQ(server.next_completion().status, IBV_WC_SUCCESS);
    }
}

TEST_F(Verbs, AChannelWakesAProgramThatMakesNoCall) {
    ASSERT_EQ(fcntl(server.channel->fd, F_SETFL, O_NONBLOCK), 0);
    ibv_cq* woken = nullptr;
    void* context = nullptr;
    EXPECT_EQ(ibv_get_cq_event(server.channel, &woken, &context), -1);
    EXPECT_EQ(errno, EAGAIN);
    ASSERT_EQ(ibv_req_notify_cq(server.completions, 1), 0);
    ASSERT_EQ(server.post_receive(), 0);
    ASSERT_EQ(server.post_receive(), 0);
    ASSERT_EQ(client.post(IBV_WR_SEND, server), 0);
    client.next_completion();
    EXPECT_FALSE(becomes_readable(server.channel->fd, 0));

    inject_fault("hca1 cut for 20ms");
    ASSERT_EQ(client.post(IBV_WR_SEND, server, IBV_SEND_SOLICITED), 0);
    ASSERT_TRUE(becomes_readable(server.channel->fd));
    ASSERT_EQ(ibv_get_cq_event(server.channel, &woken, &context), 0);
    EXPECT_EQ(context, &server);
    ibv_ack_cq_events(woken, 1);
}

TEST_F(Verbs, AnEventThatNobodyTookGoesWithItsQueue) {
    ASSERT_EQ(ibv_req_notify_cq(client.completions, 0), 0);
    ASSERT_EQ(client.post(IBV_WR_RDMA_WRITE, server), 0);
    ASSERT_TRUE(becomes_readable(client.channel->fd));
    ASSERT_EQ(ibv_destroy_qp(client.queue_pair), 0);
    ASSERT_EQ(ibv_destroy_cq(client.completions), 0);
    EXPECT_FALSE(becomes_readable(client.channel->fd, 0));
}

TEST_F(Verbs, AResizedQueueKeepsItsCompletions) {
    ASSERT_EQ(server.post_receive(), 0);
    ASSERT_EQ(server.post_receive(), 0);
    ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
    ASSERT_EQ(ibv_modify_qp(server.queue_pair, &failed, IBV_QP_STATE), 0);
    EXPECT_EQ(ibv_resize_cq(server.completions, 1), EINVAL);
    EXPECT_EQ(ibv_resize_cq(server.completions, 2), 0);
    std::array<ibv_wc, 3> flushed{};
    EXPECT_EQ(ibv_poll_cq(server.completions, 3, flushed.data()), 2);
}

TEST(SharedReceives, AQueuePairThatFailsSaysThatItTakesNoMore) {
    const End end(0);
    ibv_srq_init_attr shared{.attr = {.max_wr = 1}};
    ibv_qp_init_attr wanted{.send_cq = end.completions,
                            .recv_cq = end.completions,
                            .srq = ibv_create_srq(end.domain, &shared),
                            .qp_type = IBV_QPT_RC};
    ibv_qp* queue_pair = ibv_create_qp(end.domain, &wanted);
    ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
    ASSERT_EQ(ibv_modify_qp(queue_pair, &failed, IBV_QP_STATE), 0);
    const ibv_async_event event = end.next_event();
    EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
    EXPECT_EQ(event.element.qp, queue_pair);
}

TEST_F(Verbs, APortThatGoesDownAndComesBackIsReported) {
    inject_fault("hca1 down");
    EXPECT_EQ(server.next_event().event_type, IBV_EVENT_PORT_ERR);
    ibv_port_attr port{};
    EXPECT_EQ(ibv_query_port(server.context, 1, &port), 0);
    EXPECT_EQ(port.state, IBV_PORT_DOWN);
    inject_fault("hca1 clear");
    EXPECT_EQ(server.next_event().event_type, IBV_EVENT_PORT_ACTIVE);
}

TEST(Retries, SevenRunOutWhenThePeerHasGone) {
    End client(0);
    const End server(1);
    client.connect_to(server, 7, 14);
    ASSERT_EQ(client.post(IBV_WR_RDMA_WRITE, server), 0);
    EXPECT_EQ(client.next_completion().status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(client.state(), IBV_QPS_ERR);
}

TEST_F(Verbs, RetriesRunOutWhenThePeerPostsNoReceive) {
    ASSERT_EQ(client.post(IBV_WR_SEND, server), 0);
    EXPECT_EQ(client.next_completion().status, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(Threads, ShareAQueuePairWhileOthersComeAndGo) {
    constexpr int kThreads = 4;
    constexpr int kEach = 200;
    End client(0, kThreads);
    End server(1);
    client.connect_to(server);
    server.connect_to(client);
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
        threads.emplace_back([&] {
            for (int round = 0; round < kEach; ++round) {
                ASSERT_EQ(client.post(IBV_WR_ATOMIC_FETCH_AND_ADD, server), 0);
                const End passing(round % 2);
                ASSERT_EQ(client.next_completion().status, IBV_WC_SUCCESS);
            }
        });
    }
    threads.clear();
    EXPECT_EQ(server.memory[0], kThreads * kEach);
}

}  // namespace
}  // namespace twinpath::test
