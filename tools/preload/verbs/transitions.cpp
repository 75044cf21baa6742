#include "tools/preload/verbs/transitions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "hca_emu/limits.hpp"
#include "tools/preload/returns.hpp"

namespace twinpath::preload {
namespace {

struct Masks {
    int needed = 0;
    int allowed = 0;
};

struct Transition {
    ibv_qp_state from;
    ibv_qp_state to;
    Masks connected;
    Masks datagram;
};

constexpr int kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int kAdjustable = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

// Any state also leads to RESET and to ERR, with no attribute.
constexpr auto kTransitions = std::to_array<Transition>({
    {IBV_QPS_RESET, IBV_QPS_INIT, {kPlace | IBV_QP_ACCESS_FLAGS}, {kPlace | IBV_QP_QKEY}},
    {IBV_QPS_INIT, IBV_QPS_INIT, {0, kPlace | IBV_QP_ACCESS_FLAGS}, {0, kPlace | IBV_QP_QKEY}},
    {IBV_QPS_INIT,
     IBV_QPS_RTR,
     {IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
          IBV_QP_MIN_RNR_TIMER,
      IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
     {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    {IBV_QPS_RTR,
     IBV_QPS_RTS,
     {IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
          IBV_QP_MAX_QP_RD_ATOMIC,
      kAdjustable},
     {IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY}},
    {IBV_QPS_RTS, IBV_QPS_RTS, {0, kAdjustable}, {0, IBV_QP_CUR_STATE | IBV_QP_QKEY}},
});

Result<Masks> masks_for(ibv_qp_state from, ibv_qp_state to, ibv_qp_type type) {
    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) {
        return Masks{};
    }
    if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
        return not_supported("draining a send queue");
    }
    for (const Transition& transition : kTransitions) {
        if (transition.from == from && transition.to == to) {
            return type == IBV_QPT_RC ? transition.connected : transition.datagram;
        }
    }
    return invalid(fmt::format("a queue pair cannot go from state {} to state {}",
                               to_underlying(from), to_underlying(to)));
}

Result<void> check_mask(const Masks& masks, int mask) {
    if ((mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_RATE_LIMIT)) != 0) {
        return not_supported("alternate paths or rate limits");
    }
    if (const int missing = masks.needed & ~mask; missing != 0) {
        return invalid(
            fmt::format("this change of state also needs the attributes {:#x}", missing));
    }
    if (const int surplus = mask & ~(masks.needed | masks.allowed | IBV_QP_STATE); surplus != 0) {
        return invalid(
            fmt::format("this change of state does not take the attributes {:#x}", surplus));
    }
    return {};
}

}  // namespace

Result<ibv_qp_attr> attributes_after(const ibv_qp_attr& now, ibv_qp_type type,
                                     const ibv_qp_attr& given, int mask) {
    ibv_qp_attr after = now;
    const auto take = [&](int flag, auto field) {
        if ((mask & flag) != 0) {
            after.*field = given.*field;
        }
    };
    take(IBV_QP_STATE, &ibv_qp_attr::qp_state);
    const Result<Masks> masks = masks_for(now.qp_state, after.qp_state, type);
    TWINPATH_TRY(masks);
    TWINPATH_TRY(check_mask(*masks, mask));
    if ((mask & IBV_QP_CUR_STATE) != 0 && given.cur_qp_state != now.qp_state) {
        return invalid("the queue pair is not in the state that is given as current");
    }
    take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
    take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
    take(IBV_QP_PORT, &ibv_qp_attr::port_num);
    take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
    take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
    take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
    take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
    take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
    take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
    take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
    take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
    take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
    take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
    take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
    take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
    TWINPATH_TRY(emu::check_range("the P_Key index", after.pkey_index, 0, 0));
    TWINPATH_TRY(emu::check_range("the port", after.port_num, 1, 1));
    TWINPATH_TRY(emu::check_range("the RNR timer", after.min_rnr_timer, 0, emu::kMaxTimerCode));
    return after;
}

}  // namespace twinpath::preload
