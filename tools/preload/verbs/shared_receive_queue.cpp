#include "tools/preload/verbs/shared_receive_queue.hpp"

namespace twinpath::preload {

Result<ibv_srq*> SharedReceiveQueue::create(ProtectionDomain& domain,
                                            const ibv_srq_init_attr& wanted) {
    std::unique_ptr<SharedReceiveQueue> queue(new SharedReceiveQueue(domain, wanted));
    TWINPATH_ASSIGN(queue->engine_, domain.engine().create_shared_receive_queue(
                                        {.depth = wanted.attr.max_wr,
                                         .max_segments = queue->attributes_.max_sge,
                                         .consumer_context = static_cast<Object*>(queue.get())}));
    return queue.release();
}

SharedReceiveQueue::SharedReceiveQueue(ProtectionDomain& domain, const ibv_srq_init_attr& wanted)
    : ibv_srq{.context = domain.context, .srq_context = wanted.srq_context, .pd = &domain},
      Object(domain.owner()),
      domain_use_(domain.use()),
      attributes_{.max_wr = wanted.attr.max_wr, .max_sge = std::max(wanted.attr.max_sge, 1U)} {}

Result<void> SharedReceiveQueue::modify(const ibv_srq_attr& wanted, int mask) {
    if ((mask & IBV_SRQ_MAX_WR) != 0) {
        return not_supported("resizing an SRQ");
    }
    if ((mask & IBV_SRQ_LIMIT) != 0) {
        TWINPATH_TRY(engine_->arm_limit(wanted.srq_limit));
        attributes_.srq_limit = wanted.srq_limit;
    }
    return {};
}

void SharedReceiveQueue::on_async_event(ibv_async_event& event) {
    event.element.srq = this;
    attributes_.srq_limit = 0;
}

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
    ProtectionDomain& domain = ProtectionDomain::of(pd);
    return as_pointer(
        domain.process().call([&] { return SharedReceiveQueue::create(domain, *srq_init_attr); }));
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
    SharedReceiveQueue& queue = SharedReceiveQueue::of(srq);
    return as_number(queue.process().call([&] { return queue.modify(*srq_attr, srq_attr_mask); }));
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
    const SharedReceiveQueue& queue = SharedReceiveQueue::of(srq);
    return as_number(queue.process().call([&]() -> Result<void> {
        *srq_attr = queue.attributes();
        return {};
    }));
}

int ibv_destroy_srq(ibv_srq* srq) {
    return as_number(SharedReceiveQueue::of(srq).destroy());
}

}  // extern "C"
}  // namespace twinpath::preload
