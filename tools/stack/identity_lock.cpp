#include "tools/stack/identity_lock.hpp"

#include <sys/socket.h>

#include "transport/io/address.hpp"

namespace twinpath::stack {

// An abstract socket leaves no file behind, and is private to a network namespace, as are the
// addresses that default IDs follow from. Nobody can connect to this one.
Result<FileDescriptor> claim_initiator_id(const srp::PortId& id, host::Phase phase) {
    const std::string name = "twinpath/initiator/" + id.to_string();
    const std::string what = "initiator port ID " + id.to_string();
    const SocketAddress address = SocketAddress::of_unix_socket('\0' + name);
    const auto take = [&]() -> Result<FileDescriptor> {
        FileDescriptor claim(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
        if (claim && bind(claim.get(), address.get(), address.length) == 0) {
            return claim;
        }
        const int cause = errno;
        return system_error(cause, "cannot claim " + what, "raise the limit on open files");
    };
    return host::take_from_predecessor(
        phase, take, [&] { return host::SocketHolder::of_abstract(name); }, what,
        "stop that, or give this one its own with --initiator-id");
}

}  // namespace twinpath::stack
