// rdma_getaddrinfo(), which needs no HCA.
#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <memory>

#include "tools/preload/returns.hpp"
#include "transport/io/address.hpp"

namespace twinpath::preload {
namespace {

struct AddressInfo : rdma_addrinfo {
    void set_source(const sockaddr* address, socklen_t length) {
        ai_src_addr = keep(address, ai_src_len = length, source);
    }
    void set_destination(const sockaddr* address, socklen_t length) {
        ai_dst_addr = keep(address, ai_dst_len = length, destination);
    }

    sockaddr* keep(const sockaddr* address, socklen_t& length, SocketAddress& place) {
        length = address != nullptr ? std::min(length, place.length) : 0;
        if (length == 0) {
            return nullptr;
        }
        std::memcpy(&place.storage, address, length);
        ai_family = address->sa_family;
        return place.get();
    }

    SocketAddress source;
    SocketAddress destination;
};

// Gives an error of getaddrinfo().
int resolve_name(const char* node, const char* service, AddressInfo& info) {
    const bool is_passive = (info.ai_flags & RAI_PASSIVE) != 0;
    const addrinfo hints{.ai_flags = (is_passive ? AI_PASSIVE : 0) |
                                     ((info.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
                         .ai_family = info.ai_family,
                         .ai_socktype = info.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(node, service, &hints, &found); error != 0) {
        return error;
    }
    if (is_passive) {
        info.set_source(found->ai_addr, found->ai_addrlen);
    } else {
        info.set_destination(found->ai_addr, found->ai_addrlen);
    }
    freeaddrinfo(found);
    return 0;
}

}  // namespace

extern "C" {

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** res) {
    if (node == nullptr && service == nullptr && hints == nullptr) {
        return as_minus_one(invalid("give a node, a service or hints"));
    }
    const rdma_addrinfo given = hints != nullptr ? *hints : rdma_addrinfo{};
    const bool is_datagram = given.ai_qp_type == IBV_QPT_UD || given.ai_port_space == RDMA_PS_UDP;
    auto info = std::make_unique<AddressInfo>(
        rdma_addrinfo{.ai_flags = given.ai_flags,
                      .ai_family = given.ai_family,
                      .ai_qp_type = given.ai_qp_type != 0 ? given.ai_qp_type
                                    : is_datagram         ? IBV_QPT_UD
                                                          : IBV_QPT_RC,
                      .ai_port_space = given.ai_port_space != 0 ? given.ai_port_space
                                       : is_datagram            ? RDMA_PS_UDP
                                                                : RDMA_PS_TCP});
    info->set_source(given.ai_src_addr, given.ai_src_len);
    info->set_destination(given.ai_dst_addr, given.ai_dst_len);
    if (node != nullptr || service != nullptr) {
        if (const int error = resolve_name(node, service, *info); error != 0) {
            return error;
        }
    }
    *res = info.release();
    return 0;
}

void rdma_freeaddrinfo(rdma_addrinfo* res) {
    while (res != nullptr) {
        delete static_cast<AddressInfo*>(std::exchange(res, res->ai_next));
    }
}

}  // extern "C"
}  // namespace twinpath::preload
