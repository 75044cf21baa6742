#pragma once

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

#include "transport/io/bytes.hpp"
#include "transport/verbs/memory_region.hpp"

// Owners for the objects of libibverbs and librdmacm, and conversions of their plain values.
namespace twinpath::ibverbs {

struct Destroy {
    void operator()(ibv_ah* handle) const { ibv_destroy_ah(handle); }
    void operator()(ibv_context* context) const { ibv_close_device(context); }
    void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
    void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
    void operator()(ibv_mw* window) const { ibv_dealloc_mw(window); }
    void operator()(ibv_qp* queue_pair) const { ibv_destroy_qp(queue_pair); }
    void operator()(ibv_srq* queue) const { ibv_destroy_srq(queue); }
    void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
    void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
};

// The kernel refuses to free an object that another still uses. So objects that others build on
// are shared instead, and a consumer may destroy its handles in any order.
template <typename T>
using Owned = std::unique_ptr<T, Destroy>;

inline void make_nonblocking(int fd) {
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

constexpr ibv_mtu to_mtu_code(verbs::Mtu mtu) {
    return static_cast<ibv_mtu>(code_of(mtu));
}

constexpr unsigned to_access_flags(Flags<verbs::Access> access) {
    using verbs::Access;
    return (access.has(Access::local_write) ? IBV_ACCESS_LOCAL_WRITE : 0) |
           (access.has(Access::remote_read) ? IBV_ACCESS_REMOTE_READ : 0) |
           (access.has(Access::remote_write) ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (access.has(Access::remote_atomic) ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

}  // namespace twinpath::ibverbs
