#include "tools/preload/verbs/queue_pair.hpp"

#include "hca_emu/limits.hpp"
#include "tools/preload/verbs/address_handle.hpp"
#include "tools/preload/verbs/completion_queue.hpp"
#include "tools/preload/verbs/transitions.hpp"

namespace twinpath::preload {
namespace {

// Programs are used to hardware that takes a little inline without being asked.
constexpr uint32_t kLeastInlineBytes = 64;
// 67 ms. Hardware has such a floor too, and a peer in software can be kept from its core.
constexpr uint8_t kShortestAckTimeoutCode = 14;

Result<void> check_kind(const ibv_qp_init_attr_ex& wanted) {
    constexpr uint32_t kKnown =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    const auto has = [&](uint32_t field) { return (wanted.comp_mask & field) != 0; };
    if (wanted.qp_type != IBV_QPT_RC && wanted.qp_type != IBV_QPT_UD) {
        return not_supported("queue pairs other than RC and UD");
    }
    if (has(~kKnown) || (has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && wanted.create_flags != 0)) {
        return not_supported("XRC, TSO, RSS, or flags for creating a queue pair");
    }
    if (has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
        (wanted.send_ops_flags & ~WorkBuilder::operations_of(wanted.qp_type)) != 0) {
        return not_supported("one of those operations on this kind of queue pair");
    }
    if (!has(IBV_QP_INIT_ATTR_PD) || wanted.pd == nullptr || wanted.send_cq == nullptr ||
        wanted.recv_cq == nullptr) {
        return invalid("a queue pair needs a protection domain and both CQs");
    }
    return {};
}

ibv_qp_cap granted_for(const ibv_qp_init_attr_ex& wanted) {
    const bool receives = wanted.srq == nullptr;
    const uint32_t segments =
        std::max({wanted.cap.max_send_sge, receives ? wanted.cap.max_recv_sge : 0, 1U});
    return {.max_send_wr = wanted.cap.max_send_wr,
            .max_recv_wr = receives ? wanted.cap.max_recv_wr : 0,
            .max_send_sge = segments,
            .max_recv_sge = receives ? segments : 0,
            .max_inline_data = std::max(wanted.cap.max_inline_data, kLeastInlineBytes)};
}

ibv_qp_attr first_attributes(const ibv_qp_cap& capabilities) {
    return {.qp_state = IBV_QPS_RESET, .cap = capabilities, .port_num = kOnlyPort};
}

verbs::InitAttributes init_attributes_of(const ibv_qp_attr& attributes) {
    return {rights_of(attributes.qp_access_flags), verbs::QKey{attributes.qkey}};
}

// Hardware keeps the logarithm of such a depth, so none is one.
uint8_t read_depth(uint8_t given) {
    return std::max<uint8_t>(given, 1);
}

verbs::SendAttributes send_attributes_of(const ibv_qp_attr& attributes) {
    const uint8_t timeout = attributes.timeout;
    return {.first_psn = verbs::Psn(attributes.sq_psn),
            .initiator_depth = read_depth(attributes.max_rd_atomic),
            .ack_timeout_code = timeout == 0 ? timeout : std::max(timeout, kShortestAckTimeoutCode),
            .retry_count = attributes.retry_cnt,
            .rnr_retry_count = attributes.rnr_retry,
            .always_gives_up = true};
}

ibv_qp* create_qp_ex(ibv_context*, ibv_qp_init_attr_ex* wanted) {
    return as_pointer(QueuePair::create(*wanted));
}

}  // namespace

Result<ibv_qp*> QueuePair::create(ibv_qp_init_attr_ex& wanted) {
    TWINPATH_TRY(check_kind(wanted));
    ProtectionDomain& domain = ProtectionDomain::of(wanted.pd);
    return domain.process().call([&]() -> Result<ibv_qp*> {
        std::unique_ptr<QueuePair> made(new QueuePair(domain, wanted));
        const ibv_qp_cap& granted = made->attributes_.cap;
        const verbs::QueuePairOptions options{
            .type = wanted.qp_type == IBV_QPT_RC ? verbs::QpType::reliable_connection
                                                 : verbs::QpType::unreliable_datagram,
            .send_completions = &CompletionQueue::of(wanted.send_cq).engine(),
            .receive_completions = &CompletionQueue::of(wanted.recv_cq).engine(),
            .shared_receives =
                wanted.srq != nullptr ? &SharedReceiveQueue::of(wanted.srq).engine() : nullptr,
            .send_depth = granted.max_send_wr,
            .receive_depth = granted.max_recv_wr,
            .max_segments = granted.max_send_sge,
            .max_inline_bytes = granted.max_inline_data,
            .consumer_context = static_cast<Object*>(made.get())};
        TWINPATH_ASSIGN(made->engine_, domain.engine().create_queue_pair(options));
        made->qp_base.qp_num = to_underlying(made->engine_->number());
        wanted.cap = granted;
        return &made.release()->qp_base;
    });
}

QueuePair::QueuePair(ProtectionDomain& domain, const ibv_qp_init_attr_ex& wanted)
    : ibv_qp_ex{.qp_base = {.context = domain.context,
                            .qp_context = wanted.qp_context,
                            .pd = &domain,
                            .send_cq = wanted.send_cq,
                            .recv_cq = wanted.recv_cq,
                            .srq = wanted.srq,
                            .state = IBV_QPS_RESET,
                            .qp_type = wanted.qp_type}},
      Object(domain.owner()),
      parts_{domain.use(), CompletionQueue::of(wanted.send_cq).use(),
             CompletionQueue::of(wanted.recv_cq).use(),
             wanted.srq != nullptr ? SharedReceiveQueue::of(wanted.srq).use() : nullptr},
      signals_all_(wanted.sq_sig_all != 0),
      attributes_(first_attributes(granted_for(wanted))) {
    if ((wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
        builder_.emplace(*this);
    }
}

// Only into the error state does a queue pair move by itself.
const ibv_qp_attr& QueuePair::query() {
    if (engine_->query().state == verbs::QpState::error) {
        attributes_.qp_state = IBV_QPS_ERR;
    }
    qp_base.state = attributes_.cur_qp_state = attributes_.qp_state;
    return attributes_;
}

Result<void> QueuePair::modify(const ibv_qp_attr& given, int mask) {
    const Result<ibv_qp_attr> next = attributes_after(query(), qp_base.qp_type, given, mask);
    TWINPATH_TRY(next);
    if (next->qp_state != attributes_.qp_state) {
        TWINPATH_TRY(enter_state(*next));
    }
    attributes_ = next->qp_state == IBV_QPS_RESET ? first_attributes(next->cap) : *next;
    qp_base.state = attributes_.qp_state;
    return engine_->adjust(init_attributes_of(attributes_), attributes_.min_rnr_timer);
}

Result<void> QueuePair::enter_state(const ibv_qp_attr& next) {
    switch (next.qp_state) {
        case IBV_QPS_INIT:
            return engine_->move_to_init(init_attributes_of(next));
        case IBV_QPS_RTR:
            return become_ready_to_receive(next);
        case IBV_QPS_RTS:
            return engine_->move_to_ready_to_send(send_attributes_of(next));
        case IBV_QPS_RESET:
            engine_->move_to_reset();
            return {};
        default:
            engine_->move_to_error();
            return {};
    }
}

Result<void> QueuePair::become_ready_to_receive(const ibv_qp_attr& next) {
    if (qp_base.qp_type == IBV_QPT_UD) {
        return engine_->move_to_ready_to_receive({});
    }
    const Result<Route> route = route_of(next.ah_attr, owner().adapter());
    TWINPATH_TRY(route);
    TWINPATH_TRY(emu::check_range("the code of the path's MTU", next.path_mtu, IBV_MTU_256,
                                  code_of(route->mtu)));
    return engine_->move_to_ready_to_receive(
        {.peer = route->peer,
         .peer_queue_pair = verbs::QpNumber{next.dest_qp_num},
         .expected_psn = verbs::Psn(next.rq_psn),
         .mtu = verbs::mtu_of_code(next.path_mtu),
         .responder_resources = read_depth(next.max_dest_rd_atomic),
         .rnr_timer_code = next.min_rnr_timer,
         // Many programs wait for each send to complete.
         .gathers_acks = false});
}

void offer_queue_pairs(verbs_context& operations) {
    operations.create_qp_ex = create_qp_ex;
}

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    ibv_qp_init_attr_ex wanted = extended(*qp_init_attr, pd);
    ibv_qp* made = as_pointer(QueuePair::create(wanted));
    qp_init_attr->cap = wanted.cap;
    return made;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
    QueuePair& queue_pair = QueuePair::of(qp);
    return queue_pair.builder() != nullptr ? &queue_pair : nullptr;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    QueuePair& queue_pair = QueuePair::of(qp);
    return as_number(
        queue_pair.process().call([&] { return queue_pair.modify(*attr, attr_mask); }));
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int, ibv_qp_init_attr* init_attr) {
    QueuePair& queue_pair = QueuePair::of(qp);
    return as_number(queue_pair.process().call([&]() -> Result<void> {
        *attr = queue_pair.query();
        *init_attr = {.qp_context = qp->qp_context,
                      .send_cq = qp->send_cq,
                      .recv_cq = qp->recv_cq,
                      .srq = qp->srq,
                      .cap = attr->cap,
                      .qp_type = qp->qp_type,
                      .sq_sig_all = queue_pair.signals_all() ? 1 : 0};
        return {};
    }));
}

// Packets are stored in order, but memcpy() keeps none within a packet.
int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, uint32_t) {
    return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
    return as_number(QueuePair::of(qp).destroy());
}

}  // extern "C"

ibv_qp_init_attr_ex extended(const ibv_qp_init_attr& plain, ibv_pd* domain) {
    return {.qp_context = plain.qp_context,
            .send_cq = plain.send_cq,
            .recv_cq = plain.recv_cq,
            .srq = plain.srq,
            .cap = plain.cap,
            .qp_type = plain.qp_type,
            .sq_sig_all = plain.sq_sig_all,
            .comp_mask = IBV_QP_INIT_ATTR_PD,
            .pd = domain};
}

}  // namespace twinpath::preload
