#include "hca_emu/link/host_interface.hpp"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>

#include <cerrno>

#include "transport/io/files.hpp"
#include "transport/io/units.hpp"

namespace twinpath::emu {
namespace {

constexpr size_t kNotificationBufferSize = 8 * kKiB;
constexpr unsigned kStrictFiltering = 1;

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

IpAddress address_in(const sockaddr* name) {
    return Endpoint::from_socket_address(name).address;
}

bool are_in_one_subnet(const IpAddress& first, const IpAddress& second, const IpAddress& mask) {
    for (size_t byte = 0; byte < mask.gid.size(); ++byte) {
        if (((first.gid[byte] ^ second.gid[byte]) & mask.gid[byte]) != 0) {
            return false;
        }
    }
    return first.is_v4() == second.is_v4();
}

HostInterface describe_among(const ifaddrs& own, const InterfaceList& all) {
    HostInterface interface = describe(own);
    if (!is_ip(own.ifa_netmask) || (own.ifa_flags & IFF_LOOPBACK) != 0) {
        return interface;
    }
    SharedSubnet subnet{address_in(own.ifa_addr), address_in(own.ifa_netmask)};
    for (const ifaddrs* entry = all.get(); entry != nullptr; entry = entry->ifa_next) {
        if (is_ip(entry->ifa_addr) &&
            are_in_one_subnet(subnet.address, address_in(entry->ifa_addr), subnet.mask)) {
            subnet.own_addresses.push_back(address_in(entry->ifa_addr));
            if (if_nametoindex(entry->ifa_name) != interface.index) {
                subnet.other_interface = entry->ifa_name;
            }
        }
    }
    if (!subnet.other_interface.empty()) {
        subnet.is_filtered =
            subnet.address.is_v4() && interface.ipv4_setting("rp_filter") == kStrictFiltering;
        interface.shared_subnet = std::move(subnet);
    }
    return interface;
}

}  // namespace

bool SharedSubnet::has_peer(const IpAddress& candidate) const {
    return are_in_one_subnet(address, candidate, mask) &&
           std::ranges::count(own_addresses, candidate) == 0;
}

unsigned HostInterface::ipv4_setting(const std::string& setting) const {
    const auto value_for = [&](const std::string& scope) {
        const std::string path = "/proc/sys/net/ipv4/conf/" + scope + "/" + setting;
        return parse_digits<unsigned>(read_first_line(path), 10).value_or(0);
    };
    // An alias such as eth0:1 has the settings of its device.
    return std::max(value_for("all"), value_for(name.substr(0, name.find(':'))));
}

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
            return describe_among(*entry, *interfaces);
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
        // An address of any interface may begin or end a shared subnet.
        const bool is_of_address =
            start.header.nlmsg_type == RTM_NEWADDR || start.header.nlmsg_type == RTM_DELADDR;
        if (!interface_ || is_of_address || start.subject.ifa_index == interface_->index) {
            return true;
        }
        const size_t length = NLMSG_ALIGN(start.header.nlmsg_len);
        messages = messages.subspan(std::clamp(length, sizeof(start), messages.size()));
    }
    return false;
}

}  // namespace twinpath::emu
