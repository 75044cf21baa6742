#pragma once

#include "transport/ibverbs/context.hpp"

// Connections through the kernel's RDMA-CM. librdmacm is never given the queue pairs: this code
// makes their transitions, so that it can choose the retry counts and timers.
namespace twinpath::ibverbs {

Result<std::unique_ptr<verbs::Connection>> start_connecting(Context& context,
                                                            verbs::QueuePair& queue_pair,
                                                            const verbs::ConnectOptions& options,
                                                            verbs::ConnectionObserver& observer);

Result<std::unique_ptr<verbs::Listener>> start_listening(Context& context, uint16_t port,
                                                         verbs::ConnectRequestHandler on_request);

}  // namespace twinpath::ibverbs
