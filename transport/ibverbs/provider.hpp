#pragma once

#include <memory>

#include "transport/io/event_loop_interface.hpp"
#include "transport/verbs/device.hpp"

// The verbs provider for the kernel's RDMA devices, on libibverbs and librdmacm.
//
// Where userspace cannot do what the interface describes:
// - Physical registration, local invalidation and QP1 are Errc::unsupported.
// - A DMA address is the virtual address, and fast registration is plain registration: two system
//   calls and an allocation. For I/O, use a queue pair's Staging.
// - Each request goes to the device as it is posted.
// - While a local_solicited request is outstanding, any completion may wake those CQs of its
//   context that are armed for solicited events.
// - The kernel does not tell when a peer says it is busy, so ConnectOptions::timeout always holds.
// - Hardware may take a retry count of kRetryForever as seven tries; Soft-RoCE keeps trying.
// - On iWARP only connect() and accept() bring a queue pair up, and a send completes when TCP has
//   taken it.
//
// It has been tested on Soft-RoCE and siw only.
namespace twinpath::ibverbs {

struct DeviceOptions {
    // For the connections that this end starts. 0 leaves the choice to the kernel.
    uint8_t dscp = 0;
};

// The port of the RDMA device that has this address. If that is removed, the port is down until a
// device has the address again. The loop must outlive it.
Result<std::shared_ptr<verbs::Device>> open_device(EventLoop& loop, const IpAddress& local,
                                                   const DeviceOptions& options = {});

}  // namespace twinpath::ibverbs
