#include "tools/stack/routes.hpp"

#include <netinet/in.h>

#include "hca_emu/link/host_interface.hpp"
#include "hca_emu/wire/ip_headers.hpp"

namespace twinpath::stack {
namespace {

constexpr std::string_view kGiveBoth = "give the path as LOCAL_IP,TARGET_IP";

// A.B.C.D becomes 127.B+128.C.D, so each target address gets an HCA of its own, and the same one
// at every start.
IpAddress loopback_partner_of(const IpAddress& target) {
    constexpr uint32_t kNetwork = 0x7f000000;
    constexpr uint32_t kHosts = 0x00ffffff;
    constexpr uint32_t kOtherHalf = 0x00800000;
    return IpAddress::from_v4(kNetwork | ((target.v4() & kHosts) ^ kOtherHalf));
}

Result<IpAddress> source_of_route_to(const IpAddress& target) {
    const FileDescriptor probe(
        socket(target.is_v4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const SocketAddress remote = Endpoint{target, emu::kRoceUdpPort}.to_socket_address();
    SocketAddress local;
    if (probe && connect(probe.get(), remote.get(), remote.length) == 0 &&
        getsockname(probe.get(), local.get(), &local.length) == 0) {
        if (const IpAddress source = Endpoint::from_socket_address(local.get()).address;
            !source.is_unspecified()) {
            return source;
        }
    } else if (const int cause = errno;
               cause != ENETUNREACH && cause != EHOSTUNREACH && cause != EADDRNOTAVAIL) {
        const Error error = system_error(cause, "cannot find a route to " + target.to_string(),
                                         "check the address, or " + std::string(kGiveBoth));
        return Error{Errc::invalid_argument, error.message};
    }
    return Error{Errc::unreachable, "there is no route to " + target.to_string() +
                                        "; check the address and 'ip route'"};
}

}  // namespace

Result<IpAddress> local_address_for(const IpAddress& target, const host::HcaSetOptions& options) {
    const bool is_on_this_host =
        options.link == host::LinkKind::shm || emu::HostInterface::find(target);
    if (options.provider != host::Provider::emulated || !is_on_this_host) {
        return source_of_route_to(target);
    }
    if (target.is_v4()) {
        return loopback_partner_of(target);
    }
    const IpAddress loopback = *IpAddress::parse("::1");
    if (target == loopback) {
        return Error{Errc::invalid_argument,
                     "the target has ::1, and IPv6 has no other loopback address; " +
                         std::string(kGiveBoth)};
    }
    return loopback;
}

void follow_routes(std::span<PathSpec> paths, const host::HcaSetOptions& options) {
    for (PathSpec& path : paths) {
        if (path.follows_route) {
            const Result<IpAddress> local = local_address_for(path.portal.address, options);
            path.local = local ? *local : IpAddress{};
        }
    }
}

}  // namespace twinpath::stack
