#pragma once

#include "transport/ibverbs/memory.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/verbs/device.hpp"

namespace twinpath::ibverbs {

class Device final : public verbs::Device, public std::enable_shared_from_this<Device> {
public:
    // `anchor` is bound to `address`, and keeps librdmacm's view of the device open.
    Device(EventLoop& loop, const IpAddress& address, Owned<rdma_cm_id> anchor,
           const ibv_device_attr& limits);

    const verbs::DeviceAttributes& attributes() const override { return attributes_; }
    verbs::PortAttributes query_port() const override;
    Result<IpAddress> query_gid(uint32_t index) const override;

    Result<std::unique_ptr<verbs::Context>> open_ca(const verbs::OpenOptions& options) override;
    Result<std::unique_ptr<verbs::Context>> um_open_ca(const verbs::OpenOptions& options) override;

    verbs::DeviceUsage usage() const override;
    uint64_t dma_faults() const override { return 0; }
    std::vector<verbs::Counter> counters() const override;

    EventLoop& loop() const { return loop_; }
    const IpAddress& address() const { return address_; }
    ibv_device& kernel_device() const { return *anchor_->verbs->device; }
    uint8_t port_number() const { return anchor_->port_num; }
    // How to reach `peer` by RoCEv2 without the connection manager.
    Result<ibv_ah_attr> route_to(const IpAddress& peer) const;

    IdentityDmaAdapter& dma_adapter() { return dma_adapter_; }
    RegionTable& regions() { return regions_; }
    verbs::DeviceUsage& live_objects() { return live_objects_; }

private:
    EventLoop& loop_;
    IpAddress address_;
    Owned<rdma_cm_id> anchor_;
    verbs::DeviceAttributes attributes_;
    IdentityDmaAdapter dma_adapter_;
    RegionTable regions_;
    verbs::DeviceUsage live_objects_;
};

}  // namespace twinpath::ibverbs
