#pragma once

#include "tools/preload/verbs/context.hpp"

namespace twinpath::preload {

// An ibv_cq is the beginning of an ibv_cq_ex, so one class serves as both.
class CompletionQueue final : public ibv_cq_ex, public Object {
public:
    static CompletionQueue& of(ibv_cq_ex* cq) { return static_cast<CompletionQueue&>(*cq); }
    static CompletionQueue& of(ibv_cq* cq) { return of(reinterpret_cast<ibv_cq_ex*>(cq)); }
    static Result<ibv_cq_ex*> create(Context& owner, const ibv_cq_init_attr_ex& wanted);
    ~CompletionQueue() override;

    verbs::CompletionQueue& engine() const { return *engine_; }

    // Not in a turn.
    Result<size_t> poll(std::span<ibv_wc> completions);

private:
    CompletionQueue(Context& owner, const ibv_cq_init_attr_ex& wanted);

    void on_async_event(ibv_async_event& event) override {
        event.element.cq = ibv_cq_ex_to_cq(this);
    }
    size_t take(std::span<ibv_wc> completions);

    // The extended interface.
    void offer_extended_polling();
    int poll_next();

    Use channel_use_;
    std::unique_ptr<verbs::CompletionQueue> engine_;
    ibv_wc current_{};
};

}  // namespace twinpath::preload
