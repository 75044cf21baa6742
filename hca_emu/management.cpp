#include "hca_emu/management.hpp"

namespace twinpath::emu {
namespace {

constexpr uint32_t kManagementQueueKey = 0x80010000;
constexpr size_t kMaxWaitingDatagrams = 1024;

}  // namespace

ManagementService::ManagementService(Engine& engine)
    : engine_(engine), delivery_(engine.scheduler, [this] { deliver_one(); }) {}

ManagementService::Subscription ManagementService::subscribe(
    verbs::ManagementClass management_class, verbs::MadHandler on_mad) {
    const Subscription subscription{++subscriptions_ever_made_};
    subscribers_.emplace(
        subscription,
        Subscriber{management_class, std::make_shared<verbs::MadHandler>(std::move(on_mad))});
    return subscription;
}

void ManagementService::send(const IpAddress& destination, verbs::Mad mad) {
    const wire::Headers headers{
        .operation = wire::Operation::datagram,
        .destination = kManagementQueuePair,
        .psn = std::exchange(next_psn_, next_psn_ + 1),
        .datagram = {.queue_key = kManagementQueueKey,
                     .source = to_underlying(kManagementQueuePair)},
    };
    const Bytes payload = std::as_writable_bytes(std::span(&mad, 1));
    if (!engine_.port.send(destination, headers, Pieces(&payload, 1))) {
        ++engine_.counters.dropped_mads;
    }
}

void ManagementService::on_packet(const IpAddress& source, const wire::Packet& packet) {
    Counters& counters = engine_.counters;
    if (packet.operation != wire::Operation::datagram) {
        ++counters.dropped_bad_opcode;
        return;
    }
    if (packet.datagram.queue_key.get() != kManagementQueueKey) {
        ++counters.dropped_bad_queue_key;
        return;
    }
    if (packet.payload.size() != sizeof(verbs::Mad)) {
        ++counters.dropped_bad_length;
        return;
    }
    const verbs::Mad mad = *load<verbs::Mad>(packet.payload);
    const size_t waiting = inbox_.size();
    if (mad.header.base_version == verbs::MadHeader{}.base_version &&
        waiting < kMaxWaitingDatagrams) {
        for (const auto& [subscription, subscriber] : subscribers_) {
            if (subscriber.management_class == mad.header.management_class) {
                inbox_.push_back({subscription, source, mad});
            }
        }
    }
    if (inbox_.size() == waiting) {
        ++counters.dropped_mads;
        return;
    }
    delivery_.schedule();
}

void ManagementService::deliver_one() {
    const Delivery delivery = inbox_.front();
    inbox_.pop_front();
    if (!inbox_.empty()) {
        delivery_.schedule();
    }
    const auto subscriber = subscribers_.find(delivery.recipient);
    if (subscriber == subscribers_.end()) {
        return;
    }
    if (const auto on_mad = subscriber->second.on_mad; *on_mad) {
        (*on_mad)(delivery.source, delivery.mad);
    }
}

ManagementAgent::ManagementAgent(ResourceOwner& owner, ManagementService& service,
                                 verbs::ManagementClass management_class, verbs::MadHandler on_mad)
    : Resource(owner),
      service_(service),
      subscription_(service.subscribe(management_class, std::move(on_mad))) {}

void ManagementAgent::send(const IpAddress& destination, const verbs::Mad& mad) {
    if (is_live()) {
        service_.send(destination, mad);
    }
}

std::optional<std::string> ManagementAgent::explain_silence_of(const IpAddress& peer) const {
    return is_live() ? service_.engine().port.link().explain_silence_of(peer) : std::nullopt;
}

}  // namespace twinpath::emu
