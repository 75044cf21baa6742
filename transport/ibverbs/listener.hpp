#pragma once

#include "transport/ibverbs/context.hpp"

namespace twinpath::ibverbs {

Result<std::unique_ptr<verbs::Listener>> start_listening(Context& context, uint16_t port,
                                                         verbs::ConnectRequestHandler on_request);

}  // namespace twinpath::ibverbs
