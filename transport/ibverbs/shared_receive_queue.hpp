#pragma once

#include <memory>
#include <optional>

#include "transport/ibverbs/context.hpp"

namespace twinpath::ibverbs {

// An SRQ as the kernel has it. Its queue pairs share it.
struct KernelSrq {
    std::shared_ptr<ibv_pd> domain;
    Owned<ibv_srq> queue;
};

class SharedReceiveQueue final : public verbs::SharedReceiveQueue, public Resource {
public:
    static Result<std::unique_ptr<verbs::SharedReceiveQueue>> create(
        Context& context, const std::shared_ptr<ibv_pd>& domain,
        const verbs::SharedReceiveQueueOptions& options);
    SharedReceiveQueue(Context& context, std::shared_ptr<KernelSrq> kernel,
                       const verbs::SharedReceiveQueueOptions& options);

    const verbs::Context* owner() const override { return context(); }
    Result<void> post_receive(const verbs::ReceiveRequest& request) override;
    Result<void> arm_limit(uint32_t limit) override;

    const std::shared_ptr<KernelSrq>& kernel() const { return kernel_; }

private:
    void release() override;

    std::shared_ptr<KernelSrq> kernel_;
    uint32_t max_segments_;
    std::optional<WorkTable> receives_;
};

}  // namespace twinpath::ibverbs
