#include "hca_emu/cm/connection_manager.hpp"

namespace twinpath::emu::cm {
namespace {

using verbs::RejectReason;
using State = Exchange::State;

constexpr ptrdiff_t kMaxUndecidedRequests = 256;
// Beyond this, ended exchanges are forgotten early.
constexpr size_t kMaxExchanges = 2 * size_t{QueuePairTable::kCapacity};

bool has_ended(const Exchange& exchange) {
    return exchange.state() == State::disconnecting || exchange.state() == State::closed;
}

}  // namespace

ConnectionManager::ConnectionManager(Engine& engine, ManagementService& management,
                                     std::shared_ptr<Siblings> siblings)
    : engine_(engine),
      management_(management),
      siblings_(siblings ? std::move(siblings) : std::make_shared<Siblings>()),
      datagram_directory_(engine, management) {
    siblings_->managers.push_back(this);
    management.subscribe(
        verbs::ManagementClass::connection_management,
        [this](const IpAddress& sender, const verbs::Mad& mad) { on_mad(sender, mad); });
}

uint32_t ConnectionManager::open_exchange(const IpAddress& peer) {
    if (exchanges_.size() >= kMaxExchanges) {
        std::erase_if(exchanges_, [](const auto& entry) {
            return has_ended(entry.second) && !entry.second.is_anchored();
        });
    }
    uint32_t id = 0;
    while (id == 0 || exchanges_.contains(id)) {
        id = static_cast<uint32_t>(engine_.random.next());
    }
    exchanges_.try_emplace(id, engine_, management_, id, peer,
                           [this, id] { exchanges_.erase(id); });
    return id;
}

Exchange* ConnectionManager::find(uint32_t id) {
    const auto found = exchanges_.find(id);
    return found == exchanges_.end() ? nullptr : &found->second;
}

void ConnectionManager::add_listener(uint16_t port, RequestHandler on_request) {
    listeners_[verbs::service_id_of(port)] =
        std::make_shared<RequestHandler>(std::move(on_request));
}

void ConnectionManager::abandon_all() {
    for (auto& [id, exchange] : exchanges_) {
        exchange.abandon();
    }
}

void ConnectionManager::on_mad(const IpAddress& sender, const verbs::Mad& mad) {
    if (mad.header.class_version != kClassVersion ||
        mad.header.method != verbs::ManagementMethod::send) {
        ++engine_.counters.dropped_cm_messages;
        return;
    }
    Exchange* exchange = find_addressee(sender, *load<CommunicationIds>(mad.body));
    switch (Attribute{mad.header.attribute.get()}) {
        case Attribute::request:
            on_request(sender, mad);
            return;
        case Attribute::reply:
            on_reply(sender, mad, exchange);
            return;
        case Attribute::disconnect_request:
            on_disconnect_request(sender, mad, exchange);
            return;
        case Attribute::lookup_request:
            datagram_directory_.on_request(sender, mad);
            return;
        case Attribute::lookup_reply:
            datagram_directory_.on_reply(sender, message_of<LookupReply>(mad));
            return;
        case Attribute::receipt:
            if (exchange != nullptr) {
                exchange->on_receipt();
                return;
            }
            break;
        case Attribute::reject:
            if (exchange != nullptr) {
                exchange->on_reject(message_of<Reject>(mad));
                return;
            }
            break;
        case Attribute::ready_to_use:
            if (exchange != nullptr) {
                exchange->on_ready_to_use();
                return;
            }
            break;
        case Attribute::disconnect_reply:
            if (exchange != nullptr) {
                exchange->on_disconnect_reply();
                return;
            }
            break;
    }
    ++engine_.counters.dropped_cm_messages;
}

void ConnectionManager::on_request(const IpAddress& sender, const verbs::Mad& mad) {
    const auto request = message_of<Request>(mad);
    if (Exchange* known = find_by_request(sender, request.ids.sender.get())) {
        known->on_repeated_request();
        return;
    }
    const uint64_t transaction_id = mad.header.transaction_id.get();
    std::optional<RejectReason> objection = find_objection(sender, request);
    if (Exchange* stale = find_user_of_queue_pair(sender, offer_of(request))) {
        stale->mark_stale();
        objection = RejectReason::stale_connection;
    }
    if (objection) {
        const Reject reject =
            make_reject({.recipient = request.ids.sender}, Subject::request, *objection);
        management_.send(sender, make_mad(transaction_id, reject));
        return;
    }
    const uint32_t id = open_exchange(sender);
    find(id)->hold(request, transaction_id);
    const SharedCallback<RequestHandler> listener = listeners_.at(request.service_id.get());
    (*listener)(id, sender, request);
}

std::optional<RejectReason> ConnectionManager::find_objection(const IpAddress& sender,
                                                              const Request& request) const {
    const Link& link = engine_.port.link();
    if (!listeners_.contains(request.service_id.get())) {
        return RejectReason::no_listener;
    }
    if (!request.is_reliable_connection()) {
        return RejectReason::invalid_transport;
    }
    if (request.ip.version != IpHeader{}.version) {
        return RejectReason::unsupported;
    }
    const Result<verbs::Mtu> route_mtu = link.route_mtu(sender);
    if (sender.is_unspecified() || request.sender_gid != sender ||
        request.recipient_gid != link.address() || !route_mtu) {
        return RejectReason::invalid_gid;
    }
    if (!request.mtu() || *request.mtu() > *route_mtu) {
        return RejectReason::invalid_mtu;
    }
    const ptrdiff_t undecided = std::ranges::count_if(
        exchanges_, [](const auto& entry) { return entry.second.state() == State::deciding; });
    if (undecided >= kMaxUndecidedRequests) {
        return RejectReason::no_resources;
    }
    return std::nullopt;
}

void ConnectionManager::on_reply(const IpAddress& sender, const verbs::Mad& mad,
                                 Exchange* exchange) {
    const auto reply = message_of<Reply>(mad);
    if (exchange == nullptr || exchange->is_passive()) {
        ++engine_.counters.dropped_cm_messages;
        const Reject reject = make_reject({reply.ids.recipient, reply.ids.sender}, Subject::reply,
                                          RejectReason::invalid_communication_id);
        management_.send(sender, make_mad(mad.header.transaction_id.get(), reject));
        return;
    }
    Exchange* stale = exchange->state() == State::requesting
                          ? find_user_of_queue_pair(sender, offer_of(reply))
                          : nullptr;
    if (stale != nullptr) {
        stale->mark_stale();
        exchange->on_stale_reply(reply);
    } else {
        exchange->on_reply(reply);
    }
}

void ConnectionManager::on_disconnect_request(const IpAddress& sender, const verbs::Mad& mad,
                                              Exchange* exchange) {
    const auto request = message_of<DisconnectRequest>(mad);
    if (Exchange* anchored = find_anchored(request.ids)) {
        if (!anchored->accepts(request)) {
            return;
        }
        exchange = anchored;
    }
    // Even for a connection that is not known, or the peer would go on asking.
    const DisconnectReply reply{{request.ids.recipient, request.ids.sender}};
    management_.send(sender, make_mad(mad.header.transaction_id.get(), reply));
    if (exchange != nullptr && exchange->accepts(request)) {
        exchange->on_disconnect_request();
    }
}

template <typename Predicate>
Exchange* ConnectionManager::find_if(Predicate matches) {
    for (auto& [id, exchange] : exchanges_) {
        if (matches(exchange)) {
            return &exchange;
        }
    }
    return nullptr;
}

Exchange* ConnectionManager::find_addressee(const IpAddress& sender, const CommunicationIds& ids) {
    // A peer that gives up before our reply does not know our ID.
    if (ids.recipient.get() == 0) {
        return find_by_request(sender, ids.sender.get());
    }
    Exchange* exchange = find(ids.recipient.get());
    if (exchange == nullptr || exchange->peer() != sender) {
        return nullptr;
    }
    const uint32_t known_id = exchange->peer_offer().communication_id;
    const bool matches = known_id == ids.sender.get() || exchange->state() == State::requesting;
    return matches ? exchange : nullptr;
}

// By the IDs alone, whoever asks and at whichever port.
Exchange* ConnectionManager::find_anchored(const CommunicationIds& ids) const {
    for (ConnectionManager* manager : siblings_->managers) {
        Exchange* exchange = manager->find(ids.recipient.get());
        if (exchange != nullptr && exchange->is_anchored() &&
            exchange->peer_offer().communication_id == ids.sender.get()) {
            return exchange;
        }
    }
    return nullptr;
}

Exchange* ConnectionManager::find_by_request(const IpAddress& sender, uint32_t senders_id) {
    return find_if([&](const Exchange& exchange) {
        return exchange.is_passive() && exchange.peer() == sender &&
               exchange.peer_offer().communication_id == senders_id;
    });
}

Exchange* ConnectionManager::find_user_of_queue_pair(const IpAddress& sender, const Offer& offer) {
    return find_if([&](const Exchange& exchange) {
        const Offer& known = exchange.peer_offer();
        return exchange.state() != State::requesting && !has_ended(exchange) &&
               exchange.peer() == sender && known.guid == offer.guid &&
               known.queue_pair == offer.queue_pair;
    });
}

}  // namespace twinpath::emu::cm
