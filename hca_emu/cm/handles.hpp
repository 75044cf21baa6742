#pragma once

#include "hca_emu/cm/connection_manager.hpp"

// The consumer's side of connection management: connections, requests and listeners.
namespace twinpath::emu::cm {

Result<std::unique_ptr<verbs::Connection>> connect(ResourceOwner& owner, ConnectionManager& manager,
                                                   verbs::QueuePair& queue_pair,
                                                   const verbs::ConnectOptions& options,
                                                   verbs::ConnectionObserver& observer);

Result<std::unique_ptr<verbs::Listener>> listen(ResourceOwner& owner, ConnectionManager& manager,
                                                uint16_t port,
                                                verbs::ConnectRequestHandler on_request);

}  // namespace twinpath::emu::cm
