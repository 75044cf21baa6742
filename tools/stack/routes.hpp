#pragma once

#include "tools/host/hca_set.hpp"
#include "tools/stack/specs.hpp"

namespace twinpath::stack {

// The local address of a path that gives only the target's. It is the route's source, or for a
// target on this host, which has the UDP port of its own address, a loopback address that follows
// from that. Errc::unreachable means that a route may yet come. Nothing is sent.
Result<IpAddress> local_address_for(const IpAddress& target, const host::HcaSetOptions& options);

// Fills in those local addresses that follow from a route, as far as there are routes.
void follow_routes(std::span<PathSpec> paths, const host::HcaSetOptions& options);

}  // namespace twinpath::stack
