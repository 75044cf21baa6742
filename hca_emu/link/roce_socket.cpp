#include "hca_emu/link/roce_socket.hpp"

#include <fmt/core.h>
#include <linux/sock_diag.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>

#include <bit>
#include <cerrno>
#include <climits>

#include "hca_emu/link/host_interface.hpp"
#include "hca_emu/wire/icrc.hpp"

namespace twinpath::emu {
namespace {

// What Linux sets aside for headers, so that both ends of a link choose the same MTU.
constexpr int kHeaderAllowance = 96;

bool is_multicast(const IpAddress& address) {
    return address.is_v4() ? IN_MULTICAST(address.v4()) : address.gid.front() == 0xff;
}

bool set_option(const FileDescriptor& socket, int level, int name, int value) {
    return setsockopt(socket.get(), level, name, &value, sizeof(value)) == 0;
}

// Returns 0 on failure.
int get_option(const FileDescriptor& socket, int level, int name) {
    int value = 0;
    socklen_t length = sizeof(value);
    return getsockopt(socket.get(), level, name, &value, &length) == 0 ? value : 0;
}

Result<FileDescriptor> open_udp_socket(const IpAddress& address) {
    FileDescriptor udp(
        socket(address.is_v4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!udp) {
        return system_error(errno, "cannot open a UDP socket");
    }
    return udp;
}

Result<void> configure(const FileDescriptor& socket, bool is_v4, size_t buffer_size) {
    const int size = static_cast<int>(std::min<size_t>(buffer_size, INT_MAX));
    // Forbidding fragments is also what makes the IPv4 ID start at 0. Soft-RoCE sends no UDP
    // checksum even over IPv6.
    const bool headers_are_set =
        is_v4 ? set_option(socket, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
              : set_option(socket, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO) &&
                    set_option(socket, IPPROTO_IPV6, IPV6_DONTFRAG, 1) &&
                    set_option(socket, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
    if (!headers_are_set || !set_option(socket, IPPROTO_UDP, UDP_GRO, 1) ||
        !set_option(socket, SOL_SOCKET, SO_RCVBUF, size) ||
        !set_option(socket, SOL_SOCKET, SO_SNDBUF, size)) {
        return system_error(errno, "cannot set up a UDP socket for RoCE",
                            "Twinpath needs Linux 6.1 or later");
    }
    return {};
}

Result<void> bind_to(const FileDescriptor& socket, const Endpoint& local,
                     LateAddress late = LateAddress::refused) {
    const Result<HostInterface> interface = HostInterface::find(local.address);
    const bool may_be_late = late == LateAddress::awaited;
    if (!interface && (!may_be_late || interface.error().code != Errc::not_found ||
                       !HostInterface::may_yet_have(local.address))) {
        return interface.error();
    }
    // Also for an IPv6 address that is listed, but still being checked for duplicates.
    if (may_be_late) {
        set_option(socket, IPPROTO_IP, IP_FREEBIND, 1);
    }
    SocketAddress name = local.to_socket_address();
    if (interface && !local.address.is_v4()) {
        // A link-local address needs this, and any other ignores it.
        reinterpret_cast<sockaddr_in6*>(name.get())->sin6_scope_id = interface->index;
    }
    if (bind(socket.get(), name.get(), name.length) == 0) {
        return {};
    }
    const int cause = errno;
    if (cause == EADDRINUSE) {
        return Error{Errc::in_use,
                     fmt::format("UDP port {} of {} is in use; give each HCA an address of its "
                                 "own",
                                 local.port, local.address.to_string())};
    }
    return system_error(cause, "cannot use the address " + local.address.to_string(),
                        "check with 'ip address' that it is ready");
}

}  // namespace

Result<RoceSocket> RoceSocket::open(const IpAddress& address, size_t buffer_size,
                                    LateAddress late) {
    if (address.is_unspecified() || is_multicast(address)) {
        return Error{Errc::invalid_argument,
                     fmt::format("{} is {} address; an HCA needs one of its own, like 127.0.0.11",
                                 address.to_string(),
                                 address.is_unspecified() ? "the wildcard" : "a multicast")};
    }
    Result<FileDescriptor> socket = open_udp_socket(address);
    TWINPATH_TRY(socket);
    TWINPATH_TRY(configure(*socket, address.is_v4(), buffer_size));
    TWINPATH_TRY(bind_to(*socket, {address, kRoceUdpPort}, late));
    return RoceSocket(*std::move(socket), address);
}

Result<void> RoceSocket::use_traffic_class(uint8_t dscp) {
    if (dscp > verbs::kMaxDscp) {
        return Error{Errc::invalid_argument, "the DSCP is too large; give 0 to 63"};
    }
    dscp_ = dscp;
    const bool is_set = address_.is_v4()
                            ? set_option(socket_, IPPROTO_IP, IP_TOS, traffic_class()) &&
                                  set_option(socket_, IPPROTO_IP, IP_RECVTOS, 1)
                            : set_option(socket_, IPPROTO_IPV6, IPV6_TCLASS, traffic_class()) &&
                                  set_option(socket_, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
    return is_set ? Result<void>() : system_error(errno, "cannot set a UDP socket's DSCP and ECN");
}

uint8_t RoceSocket::traffic_class() const {
    return verbs::traffic_class_of(dscp_) | kEcnCapable;
}

Result<verbs::Mtu> RoceSocket::route_mtu(const IpAddress& peer) const {
    const Result<int> ip_mtu = peer == address_ ? interface_mtu() : path_mtu(peer);
    TWINPATH_TRY(ip_mtu);
    constexpr int kSmallest = to_underlying(verbs::Mtu::b256) + kHeaderAllowance;
    if (*ip_mtu < kSmallest) {
        return Error{Errc::unsupported,
                     fmt::format("the MTU towards {} is {}, too small for RoCE; raise it to {} or "
                                 "more",
                                 peer.to_string(), *ip_mtu, kSmallest)};
    }
    const auto room = static_cast<uint32_t>(*ip_mtu - kHeaderAllowance);
    return std::min(verbs::Mtu{std::bit_floor(room)}, verbs::Mtu::b4096);
}

size_t RoceSocket::receive_buffer_size() const {
    return get_option(socket_, SOL_SOCKET, SO_RCVBUF);
}

uint64_t RoceSocket::receive_drops() const {
    std::array<uint32_t, SK_MEMINFO_VARS> figures{};
    socklen_t length = sizeof(figures);
    getsockopt(fd(), SOL_SOCKET, SO_MEMINFO, figures.data(), &length);
    return figures[SK_MEMINFO_DROPS];
}

Result<int> RoceSocket::interface_mtu() const {
    const Result<HostInterface> interface = HostInterface::find(address_);
    TWINPATH_TRY(interface);
    ifreq request{};
    interface->name.copy(request.ifr_name, IFNAMSIZ - 1);
    if (ioctl(fd(), SIOCGIFMTU, &request) != 0) {
        return system_error(errno, "cannot read the MTU of the interface");
    }
    return request.ifr_mtu;
}

// Only a connected socket tells, so this connects a spare one. Nothing is sent.
Result<int> RoceSocket::path_mtu(const IpAddress& peer) const {
    const auto no_route = [&](std::string_view next_step) {
        return Error{Errc::unreachable,
                     fmt::format("no route from {} to {}; {}", address_.to_string(),
                                 peer.to_string(), next_step)};
    };
    if (peer.is_v4() != address_.is_v4()) {
        return no_route("use IPv4 at both ends, or IPv6 at both");
    }
    if (peer.is_unspecified() || is_multicast(peer)) {
        return no_route("give the address of one port of the peer");
    }
    const Result<FileDescriptor> probe = open_udp_socket(address_);
    TWINPATH_TRY(probe);
    if (const auto interface = HostInterface::find(address_);
        interface && interface->must_be_named_for(peer)) {
        set_option(*probe, SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(interface->index));
    }
    const SocketAddress remote = Endpoint{peer, kRoceUdpPort}.to_socket_address();
    if (!bind_to(*probe, {address_, 0}) ||
        connect(probe->get(), remote.get(), remote.length) != 0) {
        return no_route("check both addresses and 'ip route' (127.x.y.z reaches only this host)");
    }
    return peer.is_v4() ? get_option(*probe, IPPROTO_IP, IP_MTU)
                        : get_option(*probe, IPPROTO_IPV6, IPV6_MTU);
}

}  // namespace twinpath::emu
