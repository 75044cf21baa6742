#pragma once

#include "hca_emu/cm/datagram_directory.hpp"
#include "hca_emu/cm/exchange.hpp"

namespace twinpath::emu::cm {

// One HCA's connections and listeners. It finds the exchange that each message belongs to.
class ConnectionManager : Pinned {
public:
    // Takes the exchange's ID. It must see to it that the exchange is answered or abandoned.
    using RequestHandler = std::function<void(uint32_t, const IpAddress&, const Request&)>;

    ConnectionManager(Engine& engine, ManagementService& management,
                      std::shared_ptr<Siblings> siblings);
    ~ConnectionManager() { std::erase(siblings_->managers, this); }

    uint32_t open_exchange(const IpAddress& peer);
    // Null once it has been forgotten.
    Exchange* find(uint32_t id);

    bool has_listener(uint16_t port) const {
        return listeners_.contains(verbs::service_id_of(port));
    }
    void add_listener(uint16_t port, RequestHandler on_request);
    void remove_listener(uint16_t port) { listeners_.erase(verbs::service_id_of(port)); }

    DatagramDirectory& datagram_directory() { return datagram_directory_; }
    // Tells every peer, as a kernel does for a process that ends. No observer is called.
    void abandon_all();

private:
    void on_mad(const IpAddress& sender, const verbs::Mad& mad);
    void on_request(const IpAddress& sender, const verbs::Mad& mad);
    std::optional<verbs::RejectReason> find_objection(const IpAddress& sender,
                                                      const Request& request) const;
    void on_reply(const IpAddress& sender, const verbs::Mad& mad, Exchange* exchange);
    void on_disconnect_request(const IpAddress& sender, const verbs::Mad& mad, Exchange* exchange);

    Exchange* find_addressee(const IpAddress& sender, const CommunicationIds& ids);
    Exchange* find_anchored(const CommunicationIds& ids) const;
    Exchange* find_by_request(const IpAddress& sender, uint32_t senders_id);
    Exchange* find_user_of_queue_pair(const IpAddress& sender, const Offer& offer);
    template <typename Predicate>
    Exchange* find_if(Predicate matches);

    Engine& engine_;
    ManagementService& management_;
    std::shared_ptr<Siblings> siblings_;
    DatagramDirectory datagram_directory_;
    std::map<uint32_t, Exchange> exchanges_;
    std::map<uint64_t, SharedCallback<RequestHandler>> listeners_;  // by service ID
};

}  // namespace twinpath::emu::cm
