#pragma once

#include "transport/ibverbs/library.hpp"
#include "transport/verbs/device.hpp"

namespace twinpath::ibverbs {

// What the provider must know of a device, and a consumer need not.
struct Traits {
    uint8_t port_number = 0;
    uint16_t pkey_index = 0;  // of the partition that the address is in
    bool is_iwarp = false;
    bool has_windows = false;  // of type 2
    // Soft-RoCE, when it goes back to a send that was lost, also carries out the binds behind that
    // again, and the queue pair fails.
    bool replays_binds = false;
};

// The port of a kernel device that has an address, as librdmacm has opened it.
class Attachment {
public:
    static Result<Attachment> find(const IpAddress& address);
    // Soft-RoCE and siw cannot finish their removal until librdmacm has done this.
    static void close_removed_devices();

    const IpAddress& address() const { return address_; }
    ibv_device& kernel_device() const { return *anchor_->verbs->device; }
    verbs::DeviceAttributes attributes() const;
    Traits traits() const;

    verbs::PortAttributes query_port() const;
    Result<IpAddress> query_gid(uint32_t index) const;
    std::vector<verbs::Counter> counters() const;
    // How to reach `peer` by RoCEv2 without the connection manager.
    Result<ibv_ah_attr> route_to(const IpAddress& peer) const;

private:
    Attachment(const IpAddress& address, Owned<rdma_cm_id> anchor, const ibv_device_attr& limits)
        : address_(address), anchor_(std::move(anchor)), limits_(limits) {}

    IpAddress address_;
    Owned<rdma_cm_id> anchor_;  // bound to the address; it keeps the device open
    ibv_device_attr limits_;
};

// The index, in its port's table, of the P_Key that the kernel has chosen for a bound ID.
std::optional<uint16_t> pkey_index_of(rdma_cm_id& id);

Error device_has_gone(const IpAddress& address);

}  // namespace twinpath::ibverbs
