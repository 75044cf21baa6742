#include "tools/preload/cm/endpoints.hpp"

#include <rdma/rdma_verbs.h>

#include "tools/preload/cm/identifier.hpp"
#include "tools/preload/verbs/queue_pair.hpp"

namespace twinpath::preload {
namespace {

int move_queue_pair(rdma_cm_id* id, ibv_qp_state state, const rdma_conn_param* own = nullptr) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    if (rdma_init_qp_attr(id, &attributes, &mask) != 0) {
        return -1;
    }
    if (own != nullptr) {
        attributes.max_dest_rd_atomic = own->responder_resources;
        attributes.max_rd_atomic = own->initiator_depth;
    }
    return ibv_modify_qp(id->qp, &attributes, mask) == 0 ? 0 : -1;
}

// For a queue that the program has given no CQ. Only a CQ with its channel in the ID is ours.
bool make_cq(rdma_cm_id* id, uint32_t size, ibv_comp_channel*& channel, ibv_cq*& queue) {
    if (queue != nullptr) {
        return true;
    }
    channel = ibv_create_comp_channel(id->verbs);
    if (channel != nullptr) {
        queue = ibv_create_cq(id->verbs, static_cast<int>(std::max(size, 1U)), id, channel, 0);
    }
    return queue != nullptr;
}

void destroy_cq(ibv_comp_channel*& channel, ibv_cq*& queue) {
    if (channel != nullptr && (queue == nullptr || ibv_destroy_cq(queue) == 0)) {
        queue = nullptr;
        ibv_destroy_comp_channel(std::exchange(channel, nullptr));
    }
}

// Undoes a step that failed, and keeps its errno.
int fail_after(void (*undo)(rdma_cm_id*), rdma_cm_id* id) {
    const int cause = errno;
    undo(id);
    errno = cause;
    return -1;
}

Result<ibv_pd*> domain_for(const rdma_cm_id& id, ibv_pd* given) {
    if (id.verbs == nullptr || (given != nullptr && given->context != id.verbs)) {
        return invalid("the ID has no HCA yet, or the protection domain is of another context");
    }
    return given != nullptr ? given : id.pd;
}

int prepare_endpoint(rdma_cm_id* id, const rdma_addrinfo& where, ibv_pd* domain,
                     ibv_qp_init_attr* queue_pair) {
    if (queue_pair != nullptr) {
        queue_pair->qp_type = id->qp_type;
    }
    if ((where.ai_flags & RAI_PASSIVE) == 0) {
        const bool is_resolved =
            rdma_resolve_addr(id, where.ai_src_addr, where.ai_dst_addr, 0) == 0 &&
            rdma_resolve_route(id, 0) == 0;
        if (!is_resolved) {
            return -1;
        }
        return queue_pair != nullptr ? rdma_create_qp(id, domain, queue_pair) : 0;
    }
    if (rdma_bind_addr(id, where.ai_src_addr) != 0) {
        return -1;
    }
    id->pd = domain != nullptr ? domain : id->pd;
    if (queue_pair != nullptr) {
        Identifier::of(id).queue_pair_of_requests() = *queue_pair;
    }
    return 0;
}

}  // namespace

int start_queue_pair(rdma_cm_id* id, const rdma_conn_param* own) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        if (move_queue_pair(id, state, own) != 0) {
            return -1;
        }
    }
    return 0;
}

void stop_queue_pair(rdma_cm_id* id) {
    if (id->qp != nullptr) {
        ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
        const int cause = errno;
        ibv_modify_qp(id->qp, &attributes, IBV_QP_STATE);
        errno = cause;
    }
}

extern "C" {

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
    ibv_qp_init_attr_ex& wanted = *qp_init_attr;
    if (id->qp != nullptr) {
        return as_minus_one(invalid("the ID has a queue pair already"));
    }
    const bool has_domain = (wanted.comp_mask & IBV_QP_INIT_ATTR_PD) != 0;
    wanted.pd = as_pointer(domain_for(*id, has_domain ? wanted.pd : nullptr));
    wanted.comp_mask |= IBV_QP_INIT_ATTR_PD;
    if (wanted.pd == nullptr) {
        return -1;
    }
    if ((wanted.send_cq == nullptr &&
         !make_cq(id, wanted.cap.max_send_wr, id->send_cq_channel, id->send_cq)) ||
        (wanted.recv_cq == nullptr &&
         !make_cq(id, wanted.cap.max_recv_wr, id->recv_cq_channel, id->recv_cq))) {
        return fail_after(rdma_destroy_qp, id);
    }
    wanted.send_cq = wanted.send_cq != nullptr ? wanted.send_cq : id->send_cq;
    wanted.recv_cq = wanted.recv_cq != nullptr ? wanted.recv_cq : id->recv_cq;
    wanted.srq = wanted.srq != nullptr ? wanted.srq : id->srq;
    id->qp = as_pointer(QueuePair::create(wanted));
    if (id->qp == nullptr || (id->qp_type == IBV_QPT_UD ? start_queue_pair(id)
                                                        : move_queue_pair(id, IBV_QPS_INIT)) != 0) {
        return fail_after(rdma_destroy_qp, id);
    }
    id->pd = wanted.pd;
    return 0;
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    ibv_qp_init_attr_ex wanted = extended(*qp_init_attr, pd);
    if (rdma_create_qp_ex(id, &wanted) != 0) {
        return -1;
    }
    qp_init_attr->send_cq = wanted.send_cq;
    qp_init_attr->recv_cq = wanted.recv_cq;
    qp_init_attr->srq = wanted.srq;
    qp_init_attr->cap = wanted.cap;
    return 0;
}

void rdma_destroy_qp(rdma_cm_id* id) {
    if (id->qp != nullptr) {
        ibv_destroy_qp(std::exchange(id->qp, nullptr));
    }
    if (id->send_cq_channel != nullptr && id->send_cq == id->recv_cq) {
        id->send_cq_channel = nullptr;
        id->send_cq = nullptr;
    }
    destroy_cq(id->send_cq_channel, id->send_cq);
    destroy_cq(id->recv_cq_channel, id->recv_cq);
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
    ibv_pd* domain =
        as_pointer(id->srq == nullptr ? domain_for(*id, pd) : invalid("the ID has an SRQ already"));
    ibv_srq* made = domain != nullptr ? ibv_create_srq(domain, attr) : nullptr;
    if (made == nullptr) {
        return -1;
    }
    id->srq = made;
    id->pd = domain;
    return 0;
}

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
    const auto has = [&](uint32_t field) { return (attr->comp_mask & field) != 0; };
    if (has(IBV_SRQ_INIT_ATTR_TYPE) && attr->srq_type != IBV_SRQT_BASIC) {
        return as_minus_one(not_supported("XRC or tag matching"));
    }
    ibv_srq_init_attr plain{attr->srq_context, attr->attr};
    return rdma_create_srq(id, has(IBV_SRQ_INIT_ATTR_PD) ? attr->pd : nullptr, &plain);
}

void rdma_destroy_srq(rdma_cm_id* id) {
    if (id->srq != nullptr) {
        ibv_destroy_srq(std::exchange(id->srq, nullptr));
    }
}

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd,
                   ibv_qp_init_attr* qp_init_attr) {
    rdma_cm_id* made = nullptr;
    if (rdma_create_id(nullptr, &made, nullptr, static_cast<rdma_port_space>(res->ai_port_space)) !=
        0) {
        return -1;
    }
    if (prepare_endpoint(made, *res, pd, qp_init_attr) != 0) {
        return fail_after(rdma_destroy_ep, made);
    }
    *id = made;
    return 0;
}

void rdma_destroy_ep(rdma_cm_id* id) {
    rdma_destroy_qp(id);
    rdma_destroy_srq(id);
    rdma_destroy_id(id);
}

int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
    Identifier& listener = Identifier::of(listen);
    if (!listener.is_synchronous()) {
        return as_minus_one(invalid("the ID has a channel; take its requests from there"));
    }
    if (await_if_synchronous(listen) != 0) {
        return -1;
    }
    if (listen->event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
        return as_minus_one(invalid("the ID does not listen"));
    }
    rdma_cm_id* made = listen->event->id;
    made->event = std::exchange(listen->event, nullptr);
    if (std::optional<ibv_qp_init_attr> wanted = listener.queue_pair_of_requests();
        wanted && rdma_create_qp(made, listen->pd, &*wanted) != 0) {
        return fail_after(rdma_destroy_ep, made);
    }
    *id = made;
    return 0;
}

}  // extern "C"
}  // namespace twinpath::preload
