#pragma once

#include "transport/ibverbs/context.hpp"
#include "transport/ibverbs/shared_receive_queue.hpp"
#include "transport/ibverbs/staging.hpp"

namespace twinpath::ibverbs {

class QueuePair final : public verbs::QueuePair, public Resource {
public:
    // The queue pair as the kernel has it, with all that must outlive it.
    struct Kernel {
        std::shared_ptr<ibv_pd> domain;
        std::shared_ptr<KernelCq> send_completions;
        std::shared_ptr<KernelCq> receive_completions;
        std::shared_ptr<KernelSrq> shared_receives;
        std::map<IpAddress, Owned<ibv_ah>> destinations;  // UD
        Owned<ibv_qp> queue_pair;
    };

    static Result<std::unique_ptr<verbs::QueuePair>> create(Context& context,
                                                            const std::shared_ptr<ibv_pd>& domain,
                                                            const verbs::QueuePairOptions& options);
    QueuePair(Context& context, Kernel kernel, const verbs::QueuePairOptions& options);
    ~QueuePair() override { release(); }

    const verbs::Context* owner() const override { return context(); }
    verbs::QpNumber number() const override { return number_; }
    verbs::QueuePairStatus query() const override;

    Result<void> move_to_init(const verbs::InitAttributes& attributes) override;
    Result<void> move_to_ready_to_receive(const verbs::ReceiveAttributes& attributes) override;
    Result<void> move_to_ready_to_send(const verbs::SendAttributes& attributes) override;
    void move_to_error() override;
    void move_to_reset() override;

    Result<void> post_send(const verbs::SendRequest& request) override;
    Result<void> post_receive(const verbs::ReceiveRequest& request) override;
    verbs::Staging* staging() override { return staging_.get(); }

    bool is_datagram() const { return options_.type == verbs::QpType::unreliable_datagram; }
    bool uses_shared_receives() const { return options_.shared_receives != nullptr; }
    bool completes_on(const KernelCq& queue) const;
    Result<void> require_state(verbs::QpState wanted) const;
    // Makes one transition, from `from` to attributes.qp_state.
    Result<void> modify(verbs::QpState from, ibv_qp_attr attributes, int mask);
    // A request has failed, so the queue pair is in the error state, or is to be.
    void note_failure();
    // Only in the init state.
    Result<void> join_partition(uint16_t pkey_index);
    // On iWARP the kernel makes the transitions.
    void note_connected() { state_ = verbs::QpState::ready_to_send; }

    // For the Staging.
    Result<void> post_own(ibv_send_wr& work, const PostedWork& posted);
    void complete_own(const PostedWork& work, ibv_wc_status status);
    // Whether the device may yet have to send again from before the next request.
    bool may_go_back() const { return !follows_own_work_ && !sends_->is_empty(); }

private:
    void release() override;
    Result<void> check(const verbs::SendRequest& request, uint64_t length) const;
    Result<void> post(ibv_send_wr& work, const PostedWork& posted);
    Result<ibv_ah_attr> route_to(const IpAddress& peer) const;
    Result<ibv_ah*> address_handle(const IpAddress& destination);

    std::optional<Kernel> kernel_;
    verbs::QueuePairOptions options_;
    verbs::QpNumber number_;
    uint32_t max_message_size_ = 0;
    verbs::QpState state_ = verbs::QpState::reset;  // as far as this process has heard
    std::optional<WorkTable> sends_;
    std::optional<WorkTable> receives_;
    uint16_t pkey_index_ = 0;
    std::unique_ptr<Staging> staging_;
    // An invalidation waits for all before it, and a bind is posted only where nothing can be lost.
    bool follows_own_work_ = false;
};

}  // namespace twinpath::ibverbs
