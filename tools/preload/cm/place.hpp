#pragma once

#include "tools/preload/cm/cm_host.hpp"

namespace twinpath::preload {

// Where an ID is: its HCA, its address and port, and its peer's. It keeps the same in the ID's
// public fields. All of it is for the thread that has the turn.
class Place : Pinned {
public:
    Place(CmHost& host, rdma_cm_id& id) : host_(host), id_(id), claim_{.space = id.ps} {}

    // Null while the address is a wildcard, or there is none.
    const CmDevice* device() const { return device_; }
    const Endpoint& local() const { return claim_.local; }
    const Endpoint& remote() const { return remote_; }
    verbs::Mtu mtu() const { return verbs::mtu_of_code(path_.mtu); }

    void share_port(bool shares) { claim_.is_shared = shares; }
    void refuse_ipv4(bool refuses) { refuses_ipv4_ = refuses; }

    Result<void> bind(const Endpoint& wanted);
    // Once it is bound. Settles on an HCA if it has none.
    Result<void> aim_at(const Endpoint& peer);
    // The port then is no longer shared.
    Result<std::vector<const CmDevice*>> devices_to_listen_on();
    // For the ID of a peer's request, which uses its listener's port.
    void take_request(const CmDevice& device, uint16_t port, const Endpoint& peer);
    void set_path(verbs::Mtu mtu);

private:
    void settle_on(const CmDevice& device);
    void publish();

    CmHost& host_;
    rdma_cm_id& id_;
    PortClaim claim_;
    bool refuses_ipv4_ = false;
    const CmDevice* device_ = nullptr;
    Endpoint remote_;
    ibv_sa_path_rec path_{};
};

// Refuses all but IPv4 and IPv6.
Result<Endpoint> endpoint_of(const sockaddr* address);

}  // namespace twinpath::preload
