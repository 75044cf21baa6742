#include "tools/preload/cm/handshake.hpp"

#include "hca_emu/limits.hpp"
#include "tools/preload/cm/endpoints.hpp"
#include "tools/preload/cm/identifier.hpp"

namespace twinpath::preload {
namespace {

constexpr uint8_t kAsManyAsPossible = RDMA_MAX_RESP_RES;

template <typename Step>
int with_handshake(rdma_cm_id* id, const Step& step, const char* call = __builtin_FUNCTION()) {
    const auto work = [&](Identifier& own) -> Result<void> {
        const Result<Handshake*> handshake = own.handshake();
        TWINPATH_TRY(handshake);
        return step(**handshake);
    };
    return with_id(id, work, call);
}

// What the program leaves open is as the peer suggests, and what its queue pair settles is so.
Result<rdma_conn_param> complete_parameters(const rdma_cm_id& id, const rdma_conn_param* given,
                                            const rdma_conn_param& suggestion) {
    if (given == nullptr && id.qp == nullptr) {
        return invalid("the ID has no queue pair, and no parameters name one");
    }
    rdma_conn_param own = given != nullptr
                              ? *given
                              : rdma_conn_param{.responder_resources = kAsManyAsPossible,
                                                .initiator_depth = kAsManyAsPossible,
                                                .retry_count = emu::kMaxRetryCount,
                                                .rnr_retry_count = emu::kMaxRetryCount};
    for (const auto depth :
         {&rdma_conn_param::responder_resources, &rdma_conn_param::initiator_depth}) {
        if (own.*depth == kAsManyAsPossible) {
            own.*depth = std::min(suggestion.*depth, emu::kMaxReadDepth);
        }
        TWINPATH_TRY(emu::check_range("a depth of READs", own.*depth, 0, emu::kMaxReadDepth));
    }
    if (id.qp != nullptr) {
        own.qp_num = id.qp->qp_num;
        own.srq = id.qp->srq != nullptr ? 1 : 0;
    }
    return own;
}

Result<int> describe_transition(Identifier& id, ibv_qp_attr& attributes) {
    const ibv_qp_state state = attributes.qp_state;
    if (id.place().device() == nullptr || state < IBV_QPS_INIT || state > IBV_QPS_RTS) {
        return invalid("the ID needs an address, and the state must be INIT, RTR or RTS");
    }
    attributes = {.qp_state = state, .qkey = RDMA_UDP_QKEY, .port_num = kOnlyPort};
    const int common = IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PKEY_INDEX | IBV_QP_PORT : 0);
    if (id.qp_type == IBV_QPT_UD) {
        return common | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : IBV_QP_QKEY);
    }
    const Result<Handshake*> handshake = id.handshake();
    if (!handshake) {
        return state == IBV_QPS_INIT ? Result<int>(common | IBV_QP_ACCESS_FLAGS)
                                     : handshake.error();
    }
    const Result<int> mask = (*handshake)->describe_transition(attributes);
    TWINPATH_TRY(mask);
    return common | *mask;
}

}  // namespace

Result<ConstBytes> private_data_of(const rdma_conn_param& own, size_t limit) {
    const size_t size = own.private_data != nullptr ? own.private_data_len : 0;
    TWINPATH_TRY(emu::check_range("the size of the private data", size, 0, limit));
    return ConstBytes(static_cast<const std::byte*>(own.private_data), size);
}

extern "C" {

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
    const auto connect = [&](Identifier& own) -> Result<void> {
        const Result<rdma_conn_param> parameters = complete_parameters(
            own, conn_param,
            {.responder_resources = emu::kMaxReadDepth, .initiator_depth = emu::kMaxReadDepth});
        TWINPATH_TRY(parameters);
        return own.connect(*parameters);
    };
    return with_id(id, connect) == 0 ? await_if_synchronous(id) : -1;
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
    rdma_conn_param own{};
    const auto prepare = [&](const Handshake& handshake) -> Result<void> {
        TWINPATH_ASSIGN(own, complete_parameters(*id, conn_param, handshake.suggestion()));
        TWINPATH_TRY(private_data_of(own, verbs::kMaxAcceptData));
        return {};
    };
    const bool is_connection = id->qp_type == IBV_QPT_RC;
    if (with_handshake(id, prepare) != 0 ||
        (is_connection && id->qp != nullptr && start_queue_pair(id, &own) != 0)) {
        return -1;
    }
    if (with_handshake(id, [&](Handshake& handshake) { return handshake.accept(own); }) != 0) {
        return -1;
    }
    if (!is_connection) {
        drop_kept_event(id);
        return 0;
    }
    return await_if_synchronous(id);
}

int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
    const ConstBytes data(static_cast<const std::byte*>(private_data),
                          private_data != nullptr ? private_data_len : 0);
    return with_handshake(id, [&](Handshake& handshake) { return handshake.reject(data); });
}

int rdma_establish(rdma_cm_id* id) {
    return with_handshake(id, [](Handshake& handshake) { return handshake.establish(); });
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
    return with_handshake(id, [&](Handshake& handshake) {
        return event == IBV_EVENT_COMM_EST ? handshake.note_established()
                                           : invalid("only IBV_EVENT_COMM_EST concerns the CM");
    });
}

int rdma_disconnect(rdma_cm_id* id) {
    stop_queue_pair(id);
    bool has_started = false;
    const int result = with_handshake(id, [&](Handshake& handshake) -> Result<void> {
        TWINPATH_ASSIGN(has_started, handshake.disconnect());
        return {};
    });
    return has_started ? await_if_synchronous(id) : result;
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
    return with_id(id, [&](Identifier& own) -> Result<void> {
        TWINPATH_ASSIGN(*qp_attr_mask, describe_transition(own, *qp_attr));
        return {};
    });
}

}  // extern "C"
}  // namespace twinpath::preload
