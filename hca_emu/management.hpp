#pragma once

#include <deque>
#include <map>

#include "hca_emu/resource.hpp"

namespace twinpath::emu {

constexpr verbs::QpNumber kManagementQueuePair{1};

// QP1. It passes each datagram to those who subscribed to its class, later and one at a time, so
// that a handler may destroy anything, even the HCA.
class ManagementService : Pinned {
public:
    enum class Subscription : uint64_t {};

    explicit ManagementService(Engine& engine);

    Subscription subscribe(verbs::ManagementClass management_class, verbs::MadHandler on_mad);
    void unsubscribe(Subscription subscription) { subscribers_.erase(subscription); }

    // Goes to the link at once. If that is full the datagram is lost, as it could be on the wire.
    void send(const IpAddress& destination, verbs::Mad mad);
    void on_packet(const IpAddress& source, const wire::Packet& packet);
    Engine& engine() const { return engine_; }

private:
    struct Subscriber {
        verbs::ManagementClass management_class;
        SharedCallback<verbs::MadHandler> on_mad;
    };

    struct Delivery {
        Subscription recipient{};
        IpAddress source;
        verbs::Mad mad;
    };

    void deliver_one();

    Engine& engine_;
    std::map<Subscription, Subscriber> subscribers_;
    uint64_t subscriptions_ever_made_ = 0;
    std::deque<Delivery> inbox_;
    Deferred delivery_;
    verbs::Psn next_psn_;
};

class ManagementAgent final : public verbs::ManagementAgent, public Resource {
public:
    ManagementAgent(ResourceOwner& owner, ManagementService& service,
                    verbs::ManagementClass management_class, verbs::MadHandler on_mad);
    ~ManagementAgent() override { release(); }

    void send(const IpAddress& destination, const verbs::Mad& mad) override;
    std::optional<std::string> explain_silence_of(const IpAddress& peer) const override;

private:
    void on_release() override { service_.unsubscribe(subscription_); }

    ManagementService& service_;
    ManagementService::Subscription subscription_;
};

}  // namespace twinpath::emu
