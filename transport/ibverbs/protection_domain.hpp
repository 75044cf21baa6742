#pragma once

#include "transport/ibverbs/context.hpp"

namespace twinpath::ibverbs {

Result<std::unique_ptr<verbs::ProtectionDomain>> allocate_domain(
    Context& context, verbs::ConsumerContext consumer_context);

}  // namespace twinpath::ibverbs
