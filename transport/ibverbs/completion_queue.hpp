#pragma once

#include "transport/ibverbs/context.hpp"

namespace twinpath::ibverbs {

class CompletionChannel final : public verbs::CompletionChannel, public Resource {
public:
    static Result<std::unique_ptr<verbs::CompletionChannel>> create(
        Context& context, verbs::ConsumerContext consumer_context);
    CompletionChannel(Context& context, std::shared_ptr<ibv_comp_channel> channel,
                      verbs::ConsumerContext consumer_context);

    const verbs::Context* owner() const override { return context(); }
    int file_descriptor() const override { return channel_ ? channel_->fd : -1; }
    std::optional<verbs::ConsumerContext> take_event() override;

    const std::shared_ptr<ibv_comp_channel>& kernel() const { return channel_; }

private:
    void release() override { channel_.reset(); }

    std::shared_ptr<ibv_comp_channel> channel_;
};

class CompletionQueue final : public verbs::CompletionQueue, public Resource {
public:
    static Result<std::unique_ptr<verbs::CompletionQueue>> create(
        Context& context, const verbs::CompletionQueueOptions& options);
    CompletionQueue(Context& context, std::shared_ptr<KernelCq> kernel,
                    const verbs::CompletionQueueOptions& options);

    const verbs::Context* owner() const override { return context(); }
    size_t poll(std::span<verbs::Completion> completions) override;
    void arm(verbs::WakeOn condition) override;

    const std::shared_ptr<KernelCq>& kernel() const { return kernel_; }

private:
    using WakeHandler = std::function<void(verbs::ConsumerContext)>;

    void release() override;
    void wake();
    std::optional<verbs::Completion> translate(const ibv_wc& entry);

    std::shared_ptr<KernelCq> kernel_;
    std::shared_ptr<WakeHandler> on_wake_;
    std::optional<ReadableWatcher> watcher_;
};

}  // namespace twinpath::ibverbs
