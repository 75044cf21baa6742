#include "hca_emu/link/host_interface.hpp"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>

#include <cerrno>

namespace twinpath::emu {
namespace {

constexpr size_t kNotificationBufferSize = 8 * kKiB;

bool is_ip(const sockaddr* address) {
    return address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
}

// A loopback interface answers to its whole IPv4 subnet, less the broadcast address.
bool is_in_loopback_subnet(const ifaddrs& entry, const IpAddress& address) {
    if ((entry.ifa_flags & IFF_LOOPBACK) == 0 || entry.ifa_addr->sa_family != AF_INET ||
        !is_ip(entry.ifa_netmask) || !address.is_v4()) {
        return false;
    }
    const uint32_t own = Endpoint::from_socket_address(entry.ifa_addr).address.v4();
    const uint32_t mask = Endpoint::from_socket_address(entry.ifa_netmask).address.v4();
    return (address.v4() & mask) == (own & mask) && address.v4() != (own | ~mask);
}

bool is_broadcast_of(const ifaddrs& entry, uint32_t address) {
    if (!is_ip(entry.ifa_addr) || entry.ifa_addr->sa_family != AF_INET ||
        !is_ip(entry.ifa_netmask)) {
        return false;
    }
    const uint32_t hosts = ~Endpoint::from_socket_address(entry.ifa_netmask).address.v4();
    return hosts > 1 &&
           address == (Endpoint::from_socket_address(entry.ifa_addr).address.v4() | hosts);
}

using InterfaceList = std::unique_ptr<ifaddrs, void (*)(ifaddrs*)>;

Result<InterfaceList> list_interfaces() {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) {
        return system_error(errno, "cannot list the network interfaces");
    }
    return InterfaceList(first, freeifaddrs);
}

HostInterface describe(const ifaddrs& entry) {
    return {entry.ifa_name, if_nametoindex(entry.ifa_name), (entry.ifa_flags & IFF_RUNNING) != 0};
}

}  // namespace

bool HostInterface::may_yet_have(const IpAddress& address) {
    if (!address.is_v4()) {
        in6_addr v6{};
        std::memcpy(&v6, address.gid.data(), sizeof(v6));
        return !IN6_IS_ADDR_LINKLOCAL(&v6);
    }
    const Result<InterfaceList> interfaces = list_interfaces();
    if (!interfaces || address.v4() == INADDR_BROADCAST || address.v4() >> IN_CLASSA_NSHIFT == 0) {
        return false;
    }
    for (const ifaddrs* entry = interfaces->get(); entry != nullptr; entry = entry->ifa_next) {
        if (is_broadcast_of(*entry, address.v4())) {
            return false;
        }
    }
    return true;
}

Result<HostInterface> HostInterface::find(const IpAddress& address) {
    const Result<InterfaceList> interfaces = list_interfaces();
    TWINPATH_TRY(interfaces);
    const ifaddrs* loopback = nullptr;
    for (const ifaddrs* entry = interfaces->get(); entry != nullptr; entry = entry->ifa_next) {
        if (!is_ip(entry->ifa_addr)) {
            continue;
        }
        if (Endpoint::from_socket_address(entry->ifa_addr).address == address) {
            return describe(*entry);
        }
        if (is_in_loopback_subnet(*entry, address)) {
            loopback = entry;
        }
    }
    if (loopback != nullptr) {
        return describe(*loopback);
    }
    return Error{Errc::not_found, address.to_string() +
                                      " is not an address of this host; use one that 'ip address' "
                                      "lists, or 127.x.y.z for a peer on this host"};
}

Result<std::unique_ptr<CarrierWatcher>> CarrierWatcher::create(
    EventLoop& loop, const IpAddress& address, std::function<void(bool up)> on_change) {
    FileDescriptor netlink(
        socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
    const sockaddr_nl groups{.nl_family = AF_NETLINK,
                             .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    if (!netlink ||
        bind(netlink.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof(groups)) != 0) {
        return system_error(errno, "cannot watch the network interfaces",
                            "a sandbox must allow netlink sockets");
    }
    // Only now, so that no change falls between the look and the subscription.
    Result<HostInterface> interface = HostInterface::find(address);
    if (!interface && interface.error().code != Errc::not_found) {
        return interface.error();
    }
    return std::unique_ptr<CarrierWatcher>(new CarrierWatcher(
        loop, address, std::move(netlink), interface ? std::optional(*interface) : std::nullopt,
        std::move(on_change)));
}

CarrierWatcher::CarrierWatcher(EventLoop& loop, const IpAddress& address, FileDescriptor netlink,
                               std::optional<HostInterface> interface,
                               std::function<void(bool up)> on_change)
    : address_(address),
      interface_(std::move(interface)),
      on_change_(std::move(on_change)),
      netlink_(std::move(netlink)),
      watcher_(loop, netlink_.get(), [this] { read_notifications(); }) {}

// A notification is only a hint to look again, so one that is lost or cut short does no harm.
void CarrierWatcher::read_notifications() {
    std::array<std::byte, kNotificationBufferSize> buffer;
    bool may_have_changed = false;
    ssize_t length = 0;
    while ((length = recv(netlink_.get(), buffer.data(), buffer.size(), 0)) > 0) {
        may_have_changed |= concerns_us(std::span(buffer).first(length));
    }
    const bool were_some_lost = length < 0 && errno == ENOBUFS;
    if (!may_have_changed && !were_some_lost) {
        return;
    }
    const bool was_up = up();
    Result<HostInterface> found = HostInterface::find(address_);
    if (found) {
        interface_ = *std::move(found);
    } else if (found.error().code == Errc::not_found) {
        interface_.reset();
    }
    if (up() != was_up) {
        on_change_(up());
    }
}

bool CarrierWatcher::concerns_us(ConstBytes messages) const {
    static_assert(offsetof(ifinfomsg, ifi_index) == offsetof(ifaddrmsg, ifa_index));
    struct {
        nlmsghdr header;
        ifaddrmsg subject;
    } start{};
    while (messages.size() >= sizeof(start)) {
        std::memcpy(&start, messages.data(), sizeof(start));
        if (!interface_ || start.subject.ifa_index == interface_->index) {
            return true;
        }
        const size_t length = NLMSG_ALIGN(start.header.nlmsg_len);
        messages = messages.subspan(std::clamp(length, sizeof(start), messages.size()));
    }
    return false;
}

}  // namespace twinpath::emu
