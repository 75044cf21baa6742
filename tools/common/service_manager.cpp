#include "tools/common/service_manager.hpp"

#include <sys/socket.h>

#include <cstdlib>

#include "transport/io/address.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/log.hpp"
#include "transport/io/result.hpp"

namespace twinpath::tools {
namespace {

// At boot the manager's queue can be full for a moment, and a lost READY=1 fails the unit.
constexpr timeval kNotifyPatience{.tv_sec = 1};

std::string notify_socket;

}  // namespace

void adopt_service_manager() {
    if (const char* name = std::getenv("NOTIFY_SOCKET")) {
        notify_socket = name;
        unsetenv("NOTIFY_SOCKET");
    }
}

bool has_service_manager() {
    return !notify_socket.empty();
}

void notify_service_manager(std::string_view state) {
    if (notify_socket.empty()) {
        return;
    }
    if (notify_socket.size() >= SocketAddress::kLongestUnixName) {
        return log::warning("cannot notify the service manager: $NOTIFY_SOCKET is too long");
    }
    const SocketAddress address = SocketAddress::of_unix_socket(
        notify_socket.starts_with('@') ? '\0' + notify_socket.substr(1) : notify_socket);
    const FileDescriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    setsockopt(sender.get(), SOL_SOCKET, SO_SNDTIMEO, &kNotifyPatience, sizeof(kNotifyPatience));
    if (sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL, address.get(),
               address.length) < 0) {
        log::warning("{}", system_error(errno, "cannot notify the service manager").message);
    }
}

}  // namespace twinpath::tools
