#pragma once

#include "tools/host/socket_holder.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::stack {

// A login ends any other under the same initiator port ID, so the ID is claimed first. The claim
// holds against every user in this network namespace, for as long as the descriptor is open.
Result<FileDescriptor> claim_initiator_id(const srp::PortId& id, host::Phase phase);

}  // namespace twinpath::stack
