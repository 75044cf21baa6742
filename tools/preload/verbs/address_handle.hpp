#pragma once

#include "tools/preload/verbs/memory.hpp"

namespace twinpath::preload {

class AddressHandle final : public ibv_ah, public Object {
public:
    AddressHandle(ProtectionDomain& domain, const IpAddress& peer)
        : ibv_ah{.context = domain.context, .pd = &domain},
          Object(domain.owner()),
          domain_use_(domain.use()),
          peer_(peer) {}

    const IpAddress& peer() const { return peer_; }

private:
    Use domain_use_;
    IpAddress peer_;
};

struct Route {
    IpAddress peer;
    verbs::Mtu mtu = verbs::Mtu::b256;  // the largest that fits
};

// Refuses one that does not lead from the HCA's one GID to a peer that it can reach.
Result<Route> route_of(const ibv_ah_attr& vector, const Adapter& adapter);
ibv_ah_attr address_vector_to(const IpAddress& peer);
// Warns, once, that it is not followed.
void note_traffic_class(uint8_t wanted);

}  // namespace twinpath::preload
