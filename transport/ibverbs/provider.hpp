#pragma once

#include <memory>

#include "transport/io/event_loop_interface.hpp"
#include "transport/verbs/device.hpp"

// The verbs provider for the kernel's RDMA devices, on libibverbs and librdmacm.
//
// Where userspace cannot do what the interface describes:
// - Physical registration, local invalidation and QP1 are Errc::unsupported.
// - A DMA address is the virtual address, and fast registration is plain registration: two system
//   calls and an allocation for each I/O.
// - Each request goes to the device as it is posted.
// - While a local_solicited request is outstanding, any completion may wake those CQs of its
//   context that are armed for solicited events.
// - The kernel does not tell when a peer says it is busy, so ConnectOptions::timeout always holds.
// - Hardware may take a retry count of kRetryForever as seven tries; Soft-RoCE keeps trying.
//
// It has been tested on Soft-RoCE only.
namespace twinpath::ibverbs {

// The port of the RDMA device that has this address. The loop must outlive it.
Result<std::shared_ptr<verbs::Device>> open_device(EventLoop& loop, const IpAddress& local);

}  // namespace twinpath::ibverbs
