#include "tools/host/identity_lock.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>

namespace twinpath::host {

// An abstract socket leaves no file behind, and is private to a network namespace, as are the
// addresses that default IDs follow from. Nobody can connect to this one.
Result<FileDescriptor> claim_initiator_id(const srp::PortId& id) {
    const std::string name = '\0' + ("twinpath/initiator/" + id.to_string());
    sockaddr_un address{.sun_family = AF_UNIX};
    name.copy(address.sun_path, name.size());
    const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
    FileDescriptor claim(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (claim && bind(claim.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0) {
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
