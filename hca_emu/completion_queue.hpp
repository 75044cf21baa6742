#pragma once

#include "hca_emu/resource.hpp"
#include "hca_emu/ring.hpp"
#include "transport/io/doorbell.hpp"

namespace twinpath::emu {

class CompletionQueue;

class CompletionChannel final
    : public HandleResource<verbs::CompletionChannel, verbs::HandleKind::completion_channel> {
public:
    static Result<std::unique_ptr<verbs::CompletionChannel>> create(
        ResourceOwner& owner, verbs::ConsumerContext consumer_context);

    CompletionChannel(ResourceOwner& owner, verbs::ConsumerContext consumer_context,
                      Doorbell doorbell);
    ~CompletionChannel() override { release(); }

    int file_descriptor() const override { return doorbell_.fd(); }
    std::optional<verbs::ConsumerContext> take_event() override;

    // A CQ has at most one event waiting.
    void add_event(const CompletionQueue& queue);
    void remove_event(const CompletionQueue& queue);

private:
    void on_release() override { doorbell_ = {}; }

    Doorbell doorbell_;
    std::vector<const CompletionQueue*> woken_;
};

class CompletionQueue final
    : public HandleResource<verbs::CompletionQueue, verbs::HandleKind::completion_queue> {
public:
    static Result<std::unique_ptr<verbs::CompletionQueue>> create(
        ResourceOwner& owner, const verbs::CompletionQueueOptions& options);

    CompletionQueue(ResourceOwner& owner, const verbs::CompletionQueueOptions& options);
    ~CompletionQueue() override { release(); }

    size_t poll(std::span<verbs::Completion> completions) override;
    void arm(verbs::WakeOn condition) override;
    Result<void> resize(uint32_t capacity) override;

    bool has_overrun() const { return has_overrun_; }
    void add(verbs::QpNumber source, const verbs::Completion& completion, bool solicited);
    void remove_entries_of(verbs::QpNumber source);

private:
    struct Entry {
        verbs::Completion completion;
        verbs::QpNumber source{};
    };

    void on_release() override;
    bool depends_on(const Resource& other) const override { return &other == channel_; }

    void wake();
    void overrun();

    Ring<Entry> entries_;
    SharedCallback<decltype(verbs::CompletionQueueOptions::on_wake)> on_wake_;
    CompletionChannel* channel_;
    std::optional<verbs::WakeOn> armed_;
    bool has_overrun_ = false;
    Deferred wake_;
    // Deferred, because the queue pair that overruns the CQ is in the middle of a step.
    Deferred fail_queue_pairs_;
};

}  // namespace twinpath::emu
