#include "test/tools/preload/fixture.hpp"

#include <poll.h>

#include <chrono>
#include <system_error>

namespace twinpath::test {
namespace {

template <typename T>
T* made(T* object) {
    if (object == nullptr) {
        throw std::system_error(errno, std::generic_category());
    }
    return object;
}

ibv_qp* make_queue_pair(ibv_pd* domain, ibv_cq* completions, uint32_t depth) {
    ibv_qp_init_attr_ex wanted{.send_cq = completions,
                               .recv_cq = completions,
                               .cap = {depth, depth, 1, 1},
                               .qp_type = IBV_QPT_RC,
                               .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                               .pd = domain,
                               .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
    return made(ibv_create_qp_ex(domain->context, &wanted));
}

}  // namespace

ibv_context* open_hca(size_t index) {
    int count = 0;
    ibv_device** devices = ibv_get_device_list(&count);
    if (count != 3) {
        throw std::runtime_error("run this under 'twinpath exec', with three addresses");
    }
    ibv_device* device = devices[index];
    ibv_free_device_list(devices);
    return ibv_open_device(device);
}

bool becomes_readable(int fd, int milliseconds) {
    pollfd watched{fd, POLLIN};
    return poll(&watched, 1, milliseconds) == 1;
}

void inject_fault(const std::string& words) {
    // NOLINTNEXTLINE(bugprone-command-processor): as a user's program would
    ASSERT_EQ(std::system(("twinpath fault " + words).c_str()), 0);
}

End::End(size_t hca, uint32_t depth)
    : context(made(open_hca(hca))),
      domain(made(ibv_alloc_pd(context))),
      channel(made(ibv_create_comp_channel(context))),
      completions(made(ibv_create_cq(context, static_cast<int>(2 * depth), this, channel, 0))),
      region(made(ibv_reg_mr(domain, memory.data(), sizeof(memory), kEveryRight))),
      queue_pair(make_queue_pair(domain, completions, depth)) {}

void End::connect_to(const End& peer, uint8_t retry_count, uint8_t timeout) {
    ibv_qp_attr attributes{.path_mtu = IBV_MTU_1024,
                           .dest_qp_num = peer.queue_pair->qp_num,
                           .qp_access_flags = kEveryRight,
                           .ah_attr = {.is_global = 1, .port_num = 1},
                           .max_rd_atomic = 4,
                           .max_dest_rd_atomic = 4,
                           .min_rnr_timer = 1,
                           .port_num = 1,
                           .timeout = timeout,
                           .retry_cnt = retry_count,
                           .rnr_retry = 1};
    ASSERT_EQ(ibv_query_gid(peer.context, 1, 0, &attributes.ah_attr.grh.dgid), 0);
    const auto move = [&](ibv_qp_state next, int mask) {
        attributes.qp_state = next;
        ASSERT_EQ(ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE | mask), 0);
    };
    move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                          IBV_QP_MAX_QP_RD_ATOMIC);
}

int End::post(ibv_wr_opcode opcode, const End& peer, unsigned flags) {
    ibv_sge own = segment();
    ibv_send_wr work{.sg_list = &own, .num_sge = 1, .opcode = opcode, .send_flags = flags};
    const auto remote = reinterpret_cast<uintptr_t>(peer.memory.data());
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        work.wr.atomic = {.remote_addr = remote, .compare_add = 1, .rkey = peer.region->rkey};
    } else {
        work.wr.rdma = {remote, peer.region->rkey};
    }
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(queue_pair, &work, &refused);
}

int End::post_receive() {
    ibv_sge own = segment();
    ibv_recv_wr work{.sg_list = &own, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    return ibv_post_recv(queue_pair, &work, &refused);
}

ibv_wc End::next_completion() const {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::milliseconds(kPatienceMs);
    ibv_wc completion{};
    while (ibv_poll_cq(completions, 1, &completion) != 1) {
        if (Clock::now() > deadline) {
            throw std::runtime_error("no completion has come");
        }
    }
    return completion;
}

ibv_qp_state End::state() const {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr first{};
    EXPECT_EQ(ibv_query_qp(queue_pair, &attributes, IBV_QP_STATE, &first), 0);
    return attributes.qp_state;
}

ibv_async_event End::next_event() const {
    ibv_async_event event{};
    if (!becomes_readable(context->async_fd) || ibv_get_async_event(context, &event) != 0) {
        throw std::runtime_error("no event has come");
    }
    ibv_ack_async_event(&event);
    return event;
}

}  // namespace twinpath::test
