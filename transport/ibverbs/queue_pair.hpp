#pragma once

#include "transport/ibverbs/context.hpp"
#include "transport/ibverbs/shared_receive_queue.hpp"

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

    bool is_datagram() const { return options_.type == verbs::QpType::unreliable_datagram; }
    bool uses_shared_receives() const { return options_.shared_receives != nullptr; }
    bool completes_on(const KernelCq& queue) const;
    Result<void> require_state(verbs::QpState wanted) const;
    // Makes one transition, from `from` to attributes.qp_state.
    Result<void> modify(verbs::QpState from, ibv_qp_attr attributes, int mask);
    // A request has failed, so the device has put the queue pair in the error state.
    void note_failure();

private:
    void release() override;
    Result<void> check(const verbs::SendRequest& request, uint64_t length) const;
    Result<ibv_ah*> address_handle(const IpAddress& destination);

    std::optional<Kernel> kernel_;
    verbs::QueuePairOptions options_;
    verbs::QpNumber number_;
    uint32_t max_message_size_ = 0;
    verbs::QpState state_ = verbs::QpState::reset;  // as far as this process has heard
    std::optional<WorkTable> sends_;
    std::optional<WorkTable> receives_;
};

}  // namespace twinpath::ibverbs
