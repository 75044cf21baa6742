#pragma once

#include "hca_emu/datagram_service.hpp"
#include "hca_emu/rc/requester.hpp"
#include "hca_emu/rc/responder.hpp"

namespace twinpath::emu {

// The state machine of a queue pair. It hands work and packets to the transport of its type.
class QueuePair final : public HandleResource<verbs::QueuePair, verbs::HandleKind::queue_pair>,
                        private QueuePairControl {
public:
    static Result<std::unique_ptr<verbs::QueuePair>> create(ResourceOwner& owner,
                                                            const Resource& domain,
                                                            DomainId domain_id,
                                                            const verbs::QueuePairOptions& options);

    QueuePair(ResourceOwner& owner, const Resource& domain, DomainId domain_id,
              const verbs::QueuePairOptions& options);
    ~QueuePair() override { release(); }

    verbs::QpNumber number() const override { return number_; }
    verbs::QueuePairStatus query() const override;

    Result<void> move_to_init(const verbs::InitAttributes& attributes) override;
    Result<void> move_to_ready_to_receive(const verbs::ReceiveAttributes& attributes) override;
    Result<void> move_to_ready_to_send(const verbs::SendAttributes& attributes) override;
    Result<void> adjust(const verbs::InitAttributes& attributes, uint8_t rnr_timer_code) override;
    void move_to_error() override;
    void move_to_reset() override;

    Result<void> post_send(const verbs::SendRequest& request) override;
    Result<void> check_send(const verbs::SendRequest& request, size_t earlier) const override;
    Result<void> post_receive(const verbs::ReceiveRequest& request) override;
    void resend() override;
    std::optional<size_t> max_invited_bytes() const override;

    void on_packet(const InboundPacket& inbound, const wire::Packet& packet);
    std::string describe() const;
    // As after an error inside the HCA: raises qp_fatal, and flushes all work.
    void fail_if_connected();

    // For the connection manager.
    Result<void> check_connectable() const;
    bool has_shared_receives() const { return shared_receives_ != nullptr; }
    void set_peer_guid(verbs::Guid guid);
    void agree_on_bundles(bool is_agreed);
    // Schedules `work` when the peer's next packet comes. Null withdraws it.
    void schedule_on_next_packet(Deferred* work) { on_next_packet_ = work; }

private:
    void on_release() override;
    bool depends_on(const Resource& other) const override;
    void on_dependency_failed() override { move_to_error(); }
    void raise(verbs::EventKind kind) override { raise_event(kind); }

    Result<void> check_state(verbs::QpState needed, std::string_view action) const;
    Error wrong_state(std::string_view action, verbs::QpState needed) const;
    void on_connected_packet(const InboundPacket& inbound, const wire::Packet& packet);
    void on_congestion_notification();
    void stop_transport();

    const verbs::QpType type_;
    const verbs::QpNumber number_;
    const Resource* domain_;
    const Resource* send_completions_;
    const Resource* receive_completions_;
    const Resource* shared_receives_;

    verbs::QpState state_ = verbs::QpState::reset;
    verbs::InitAttributes init_;
    verbs::ReceiveAttributes path_;
    verbs::IcrcCheck icrc_check_ = verbs::IcrcCheck::solved;
    bool peer_is_twinpath_ = false;
    Deferred* on_next_packet_ = nullptr;

    std::optional<WorkQueues> queues_;  // while live
    std::optional<Responder> responder_;
    std::optional<Requester> requester_;
    std::optional<DatagramService> datagrams_;
};

}  // namespace twinpath::emu
