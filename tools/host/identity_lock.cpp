#include "tools/host/identity_lock.hpp"

#include <sys/socket.h>

#include "transport/io/address.hpp"

namespace twinpath::host {

// An abstract socket leaves no file behind, and is private to a network namespace, as are the
// addresses that default IDs follow from. Nobody can connect to this one.
Result<FileDescriptor> claim_initiator_id(const srp::PortId& id) {
    const std::string name = '\0' + ("twinpath/initiator/" + id.to_string());
    const SocketAddress address = SocketAddress::of_unix_socket(name);
    FileDescriptor claim(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (claim && bind(claim.get(), address.get(), address.length) == 0) {
        return claim;
    }
    const int cause = errno;
    if (cause == EADDRINUSE) {
        return Error{Errc::in_use, "another process uses initiator port ID " + id.to_string() +
                                       "; stop it, or give this one its own with --initiator-id"};
    }
    return system_error(cause, "cannot claim initiator port ID " + id.to_string(),
                        "raise the limit on open files");
}

}  // namespace twinpath::host
