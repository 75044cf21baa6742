#include "tools/preload/verbs/address_handle.hpp"

#include "hca_emu/wire/ip_headers.hpp"

namespace twinpath::preload {
namespace {

constexpr uint8_t kUsualHopLimit = 64;

// An IPv4 header lies in the second half, after zeros.
IpAddress sender_in(const ibv_grh& header) {
    const auto bytes = std::as_bytes(std::span(&header, 1));
    if (be32toh(header.version_tclass_flow) >> 28 == 6) {
        return {load<emu::Ipv6Header>(bytes)->source};
    }
    return IpAddress::from_v4(
        load<emu::Ipv4Header>(bytes.last(sizeof(emu::Ipv4Header)))->source.get());
}

}  // namespace

Result<Route> route_of(const ibv_ah_attr& vector, const Adapter& adapter) {
    if (vector.is_global == 0 || vector.grh.sgid_index != 0 || vector.port_num != kOnlyPort) {
        return invalid(
            "on RoCE an address needs a GID; use a global route, GID index 0 and port 1");
    }
    note_traffic_class(vector.grh.traffic_class);
    Route route{.peer = {std::to_array(vector.grh.dgid.raw)}};
    TWINPATH_ASSIGN(route.mtu, adapter.mtu_to(route.peer));
    return route;
}

void note_traffic_class(uint8_t wanted) {
    static bool has_warned = false;
    if (wanted != 0 && !std::exchange(has_warned, true)) {
        log::warning("an emulated HCA sends in one traffic class, which 'exec --dscp' sets");
    }
}

ibv_ah_attr address_vector_to(const IpAddress& peer) {
    return {.grh = {.dgid = std::bit_cast<ibv_gid>(peer.gid), .hop_limit = kUsualHopLimit},
            .is_global = 1,
            .port_num = kOnlyPort};
}

extern "C" {

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
    ProtectionDomain& domain = ProtectionDomain::of(pd);
    return as_pointer(domain.process().call([&]() -> Result<ibv_ah*> {
        const Result<Route> route = route_of(*attr, domain.owner().adapter());
        TWINPATH_TRY(route);
        return new AddressHandle(domain, route->peer);
    }));
}

int ibv_destroy_ah(ibv_ah* ah) {
    return as_number(static_cast<AddressHandle*>(ah)->destroy());
}

int ibv_init_ah_from_wc(ibv_context*, uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
    if (port_num != kOnlyPort || (wc->wc_flags & IBV_WC_GRH) == 0 || grh == nullptr) {
        return as_minus_one(invalid("it takes port 1, and the route header of a datagram"));
    }
    *ah_attr = address_vector_to(sender_in(*grh));
    return 0;
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port_num) {
    ibv_ah_attr vector{};
    const bool is_known = ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &vector) == 0;
    return is_known ? ibv_create_ah(pd, &vector) : nullptr;
}

}  // extern "C"
}  // namespace twinpath::preload
