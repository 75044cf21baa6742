#include "hca_emu/link/nat_witness.hpp"

#include <fmt/core.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "hca_emu/link/host_interface.hpp"
#include "hca_emu/wire/headers.hpp"
#include "transport/verbs/management.hpp"

namespace twinpath::emu {
namespace {

constexpr unsigned kMaxNoticesPerSecond = 100;
constexpr size_t kMaxSightings = 64;
constexpr Duration kSightingLife = 60s;
constexpr std::string_view kAvoidNat =
    "RoCE cannot pass NAT, so give a container the host's network (--network host), or put both "
    "ends on one network or route between them";

// Read as a BTH it has a manufacturer's opcode, which any other receiver drops.
constexpr uint64_t kNoticeMagic = 0xff4e'4154'0000'0000;

struct SeenEndpoint {
    static SeenEndpoint of(const Endpoint& endpoint) {
        return {endpoint.address.gid, Be16(endpoint.port)};
    }
    Endpoint get() const { return {IpAddress{gid}, port.get()}; }

    decltype(IpAddress::gid) gid;
    Be16 port;
};

struct NatNotice {
    Be64 magic;
    SeenEndpoint source;
    SeenEndpoint destination;
};

// A notice is much shorter than this, so it amplifies nothing and never begets another.
bool looks_like_management(ConstBytes payload) {
    constexpr size_t kSize =
        sizeof(wire::BaseHeader) + sizeof(wire::DatagramHeader) + sizeof(verbs::Mad) + kIcrcSize;
    constexpr uint32_t kManagementQp = 1;
    const std::optional<wire::BaseHeader> header = load<wire::BaseHeader>(payload);
    return header && header->destination.get() == kManagementQp && payload.size() == kSize;
}

// Container engines join a container by veth, or without root by tun.
bool is_containers_interface(const RoceSocket& socket) {
    const Result<HostInterface> interface = HostInterface::find(socket.address());
    if (!interface) {
        return false;
    }
    ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
    ifreq request{};
    interface->name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_data = reinterpret_cast<char*>(&driver);
    const std::string_view name =
        ioctl(socket.fd(), SIOCETHTOOL, &request) == 0 ? driver.driver : "";
    return name == "veth" || name == "tun";
}

// Sends nothing.
bool lies_beyond_a_gateway(const IpAddress& peer) {
    const FileDescriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    const SocketAddress remote = Endpoint{peer, kRoceUdpPort}.to_socket_address();
    return peer.is_v4() &&
           setsockopt(probe.get(), SOL_SOCKET, SO_DONTROUTE, &on, sizeof(on)) == 0 &&
           connect(probe.get(), remote.get(), remote.length) != 0;
}

}  // namespace

bool NatWitness::take_notice(const Datagram& datagram, ConstBytes payload) {
    const std::optional<NatNotice> notice = load<NatNotice>(payload);
    if (!notice || notice->magic.get() != kNoticeMagic) {
        return false;
    }
    const IpAddress& peer = datagram.source.address;
    const Datagram as_seen{notice->source.get(), notice->destination.get()};
    std::erase_if(sightings_, [&](const Sighting& sighting) { return sighting.peer == peer; });
    // Otherwise the packet was merely damaged.
    if (as_seen.source != datagram.destination || as_seen.destination != datagram.source) {
        sightings_.push_front({peer, as_seen, clock_.now()});
        sightings_.resize(std::min(sightings_.size(), kMaxSightings));
    }
    return true;
}

void NatWitness::notify_sender(const Datagram& datagram, ConstBytes payload) {
    if (clock_.now() - second_began_ >= 1s) {
        second_began_ = clock_.now();
        notices_this_second_ = 0;
    }
    if (notices_this_second_ >= kMaxNoticesPerSecond || !looks_like_management(payload)) {
        return;
    }
    ++notices_this_second_;
    const NatNotice notice{Be64(kNoticeMagic), SeenEndpoint::of(datagram.source),
                           SeenEndpoint::of(datagram.destination)};
    const SocketAddress sender = datagram.source.to_socket_address();
    sendto(socket_.fd(), &notice, sizeof(notice), MSG_DONTWAIT, sender.get(), sender.length);
}

std::optional<std::string> NatWitness::explain_silence_of(const IpAddress& peer) const {
    const Endpoint own{socket_.address(), kRoceUdpPort};
    const auto sighting = std::ranges::find(sightings_, peer, &Sighting::peer);
    if (sighting != sightings_.end() && clock_.now() - sighting->at < kSightingLife) {
        return fmt::format("NAT lies on the way: what {} sends to {} arrives from {} at {}; {}",
                           own.to_string(), Endpoint{peer, kRoceUdpPort}.to_string(),
                           sighting->as_seen.source.to_string(),
                           sighting->as_seen.destination.to_string(), kAvoidNat);
    }
    if (is_containers_interface(socket_) && lies_beyond_a_gateway(peer)) {
        return fmt::format(
            "{} looks like a container's address, which its gateway may hide by NAT; check that "
            "the peer is running and that UDP port 4791 is open both ways. {}",
            own.address.to_string(), kAvoidNat);
    }
    return std::nullopt;
}

}  // namespace twinpath::emu
