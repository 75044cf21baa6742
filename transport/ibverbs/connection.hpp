#pragma once

#include "transport/ibverbs/context.hpp"

// Connections through the kernel's RDMA-CM. librdmacm is never given the queue pairs: this code
// makes their transitions, so that it can choose the retry counts and timers.
namespace twinpath::ibverbs {

Result<std::unique_ptr<verbs::Connection>> start_connecting(Context& context,
                                                            verbs::QueuePair& queue_pair,
                                                            const verbs::ConnectOptions& options,
                                                            verbs::ConnectionObserver& observer);

// It leaves `request_id` where it is if the arguments are refused.
Result<std::unique_ptr<verbs::Connection>> start_accepting(Context& context,
                                                           Owned<rdma_cm_id>& request_id,
                                                           const rdma_conn_param& peer,
                                                           verbs::QueuePair& queue_pair,
                                                           const verbs::ConnectionOptions& options,
                                                           verbs::ConnectionObserver& observer);

}  // namespace twinpath::ibverbs
