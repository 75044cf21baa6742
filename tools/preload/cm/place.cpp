#include "tools/preload/cm/place.hpp"

#include "hca_emu/wire/headers.hpp"
#include "tools/preload/verbs/address_handle.hpp"

namespace twinpath::preload {
namespace {

constexpr uint8_t kExactly = 2;
// Linux's, which makes for an ACK timeout of about half a second.
constexpr uint8_t kPacketLifetimeCode = 16;

// As on Linux, localhost does too. libfabric counts on that.
bool stands_for_any_hca(const IpAddress& address) {
    return address.is_unspecified() ||
           (is_localhost(address) && std::ranges::count(hca_addresses(), address) == 0);
}

}  // namespace

Result<Endpoint> endpoint_of(const sockaddr* address) {
    if (address == nullptr) {
        return invalid("the address is missing");
    }
    if (address->sa_family != AF_INET && address->sa_family != AF_INET6) {
        return not_supported("addresses other than IPv4 and IPv6");
    }
    return Endpoint::from_socket_address(address);
}

Result<void> Place::bind(const Endpoint& wanted) {
    const CmDevice* device = nullptr;
    claim_.local = wanted;
    if (stands_for_any_hca(wanted.address)) {
        claim_.local.address = wanted.address.is_v4() ? IpAddress::from_v4(0) : IpAddress{};
    } else {
        TWINPATH_ASSIGN(device, host_.device_with(wanted.address));
    }
    TWINPATH_TRY(host_.claim(claim_));
    if (device != nullptr) {
        settle_on(*device);
    }
    publish();
    return {};
}

Result<void> Place::aim_at(const Endpoint& peer) {
    if (device_ == nullptr) {
        const Result<const CmDevice*> device = host_.device_towards(peer.address);
        TWINPATH_TRY(device);
        settle_on(**device);
    }
    // A wildcard stands for this host.
    remote_ = {peer.address.is_unspecified() ? local().address : peer.address, peer.port};
    publish();
    TWINPATH_TRY(device_->adapter().mtu_to(remote_.address));
    return {};
}

Result<std::vector<const CmDevice*>> Place::devices_to_listen_on() {
    claim_.is_shared = false;
    TWINPATH_TRY(host_.check_is_free(claim_));
    if (device_ != nullptr) {
        return std::vector{device_};
    }
    return host_.devices([this](const IpAddress& address) {
        return local().address.is_v4() ? address.is_v4() : !(refuses_ipv4_ && address.is_v4());
    });
}

void Place::take_request(const CmDevice& device, uint16_t port, const Endpoint& peer) {
    claim_.local.port = port;
    remote_ = peer;
    settle_on(device);
    publish();
}

void Place::set_path(verbs::Mtu mtu) {
    const rdma_ib_addr& ends = id_.route.addr.addr.ibaddr;
    path_ = {.dgid = ends.dgid,
             .sgid = ends.sgid,
             .hop_limit = address_vector_to(remote_.address).grh.hop_limit,
             .reversible = 1,
             .numb_path = 1,
             .pkey = ends.pkey,
             .mtu_selector = kExactly,
             .mtu = static_cast<uint8_t>(code_of(mtu)),
             .rate_selector = kExactly,
             .rate = IBV_RATE_2_5_GBPS,
             .packet_life_time_selector = kExactly,
             .packet_life_time = kPacketLifetimeCode};
    id_.route.path_rec = &path_;
    id_.route.num_paths = 1;
}

void Place::settle_on(const CmDevice& device) {
    device_ = &device;
    claim_.local.address = device.adapter().address();
    id_.verbs = &device.context->context;
    id_.pd = device.default_domain;
    id_.port_num = kOnlyPort;
}

void Place::publish() {
    rdma_addr& addresses = id_.route.addr;
    addresses.src_storage = local().to_socket_address().storage;
    if (remote_ != Endpoint{}) {
        addresses.dst_storage = remote_.to_socket_address().storage;
    }
    if (device_ != nullptr) {
        addresses.addr.ibaddr = {.sgid = std::bit_cast<ibv_gid>(local().address.gid),
                                 .dgid = std::bit_cast<ibv_gid>(remote_.address.gid),
                                 .pkey = htobe16(emu::wire::kDefaultPartition)};
    }
}

}  // namespace twinpath::preload
