#include "transport/ibverbs/shared_receive_queue.hpp"

#include "transport/ibverbs/work_requests.hpp"

namespace twinpath::ibverbs {

Result<std::unique_ptr<verbs::SharedReceiveQueue>> SharedReceiveQueue::create(
    Context& context, const std::shared_ptr<ibv_pd>& domain,
    const verbs::SharedReceiveQueueOptions& options) {
    TWINPATH_TRY(
        check_queue_size(context.device().attributes(), options.depth, options.max_segments));
    ibv_srq_init_attr wanted{.srq_context = options.consumer_context,
                             .attr = {.max_wr = options.depth, .max_sge = options.max_segments}};
    Owned<ibv_srq> queue(ibv_create_srq(domain.get(), &wanted));
    if (!queue) {
        return system_error(errno, "cannot create a shared receive queue");
    }
    return std::make_unique<SharedReceiveQueue>(
        context, std::make_shared<KernelSrq>(KernelSrq{domain, std::move(queue)}), options);
}

SharedReceiveQueue::SharedReceiveQueue(Context& context, std::shared_ptr<KernelSrq> kernel,
                                       const verbs::SharedReceiveQueueOptions& options)
    : verbs::SharedReceiveQueue(verbs::HandleKind::shared_receive_queue, options.consumer_context),
      Resource(context),
      kernel_(std::move(kernel)),
      max_segments_(options.max_segments),
      receives_(std::in_place, context.work(), options.depth, WorkTable::Completes::in_any_order) {}

Result<void> SharedReceiveQueue::post_receive(const verbs::ReceiveRequest& request) {
    if (!kernel_) {
        return closed_handle();
    }
    context()->prepare_to_post(request.flags);
    return post_receive_on(kernel_->queue.get(), ibv_post_srq_recv, *receives_, request,
                           max_segments_);
}

Result<void> SharedReceiveQueue::arm_limit(uint32_t limit) {
    if (!kernel_) {
        return closed_handle();
    }
    ibv_srq_attr attributes{.srq_limit = limit};
    if (const int error = ibv_modify_srq(kernel_->queue.get(), &attributes, IBV_SRQ_LIMIT)) {
        return system_error(error, "cannot set the limit of a shared receive queue");
    }
    return {};
}

void SharedReceiveQueue::release() {
    receives_.reset();
    kernel_.reset();
}

}  // namespace twinpath::ibverbs
