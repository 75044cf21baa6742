#include "tools/common/service_manager.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>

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

void notify_service_manager(std::string_view state) {
    if (notify_socket.empty()) {
        return;
    }
    sockaddr_un address{.sun_family = AF_UNIX};
    if (notify_socket.size() >= sizeof(address.sun_path)) {
        return log::warning("cannot notify the service manager: $NOTIFY_SOCKET is too long");
    }
    notify_socket.copy(address.sun_path, notify_socket.size());
    if (notify_socket.starts_with('@')) {
        address.sun_path[0] = '\0';
    }
    const auto length =
        static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + notify_socket.size());
    const FileDescriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    setsockopt(sender.get(), SOL_SOCKET, SO_SNDTIMEO, &kNotifyPatience, sizeof(kNotifyPatience));
    if (sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL,
               reinterpret_cast<const sockaddr*>(&address), length) < 0) {
        log::warning("{}", system_error(errno, "cannot notify the service manager").message);
    }
}

}  // namespace twinpath::tools
