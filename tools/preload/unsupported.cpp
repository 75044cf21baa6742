// Functions that the real libraries would carry out on objects that are not theirs. What is left
// out of a context's tables of operations is refused by the inline functions of verbs.h.
#include <rdma/rdma_cma.h>

#include "tools/preload/returns.hpp"

namespace twinpath::preload {
namespace {

constexpr std::string_view kMulticast = "multicast";
constexpr std::string_view kSharing = "sharing objects between processes";
constexpr std::string_view kEce = "enhanced connection establishment";

template <typename T>
T* null_for_lack_of(std::string_view what, const char* call = __builtin_FUNCTION()) {
    return as_pointer<T>(not_supported(what), call);
}

}  // namespace

extern "C" {

int ibv_attach_mcast(ibv_qp*, const ibv_gid*, uint16_t) {
    return as_number(not_supported(kMulticast));
}

int ibv_detach_mcast(ibv_qp*, const ibv_gid*, uint16_t) {
    return as_number(not_supported(kMulticast));
}

int rdma_join_multicast(rdma_cm_id*, sockaddr*, void*) {
    return as_minus_one(not_supported(kMulticast));
}

int rdma_join_multicast_ex(rdma_cm_id*, rdma_cm_join_mc_attr_ex*, void*) {
    return as_minus_one(not_supported(kMulticast));
}

int rdma_leave_multicast(rdma_cm_id*, sockaddr*) {
    return as_minus_one(not_supported(kMulticast));
}

ibv_context* ibv_import_device(int) {
    return null_for_lack_of<ibv_context>(kSharing);
}

ibv_pd* ibv_import_pd(ibv_context*, uint32_t) {
    return null_for_lack_of<ibv_pd>(kSharing);
}

ibv_mr* ibv_import_mr(ibv_pd*, uint32_t) {
    return null_for_lack_of<ibv_mr>(kSharing);
}

ibv_dm* ibv_import_dm(ibv_context*, uint32_t) {
    return null_for_lack_of<ibv_dm>(kSharing);
}

void ibv_unimport_pd(ibv_pd*) {
    as_number(not_supported(kSharing));
}

void ibv_unimport_mr(ibv_mr*) {
    as_number(not_supported(kSharing));
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) {
    return null_for_lack_of<ibv_mr>("dma-buf memory");
}

int ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*, uint8_t[ETHERNET_LL_SIZE], uint16_t*) {
    return -as_number(not_supported("Ethernet addresses"));
}

int ibv_query_ece(ibv_qp*, ibv_ece*) {
    return as_number(not_supported(kEce));
}

int ibv_set_ece(ibv_qp*, ibv_ece*) {
    return as_number(not_supported(kEce));
}

int rdma_set_local_ece(rdma_cm_id*, ibv_ece*) {
    return as_minus_one(not_supported(kEce));
}

int rdma_get_remote_ece(rdma_cm_id*, ibv_ece*) {
    return as_minus_one(not_supported(kEce));
}

int rdma_reject_ece(rdma_cm_id*, const void*, uint8_t) {
    return as_minus_one(not_supported(kEce));
}

}  // extern "C"
}  // namespace twinpath::preload
