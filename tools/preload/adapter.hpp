#pragma once

#include "hca_emu/cm/connection_manager.hpp"
#include "tools/preload/supervisor_link.hpp"

namespace twinpath::preload {

// An emulated HCA that this process has open, and with it the UDP port of its address.
class Adapter : Pinned {
public:
    static Result<std::shared_ptr<Adapter>> open(EventLoop& loop, size_t index,
                                                 const IpAddress& address);
    ~Adapter();

    const IpAddress& address() const { return hca_.address; }
    verbs::Device& device() const { return *hca_.device; }
    emu::cm::ConnectionManager& connections() const { return emu::connection_manager_of(device()); }
    // The largest that fits, or Errc::unreachable.
    Result<verbs::Mtu> mtu_to(const IpAddress& peer) const;

    // For a process that ends with the HCA open.
    void say_goodbye();
    // Closes the child's copies of the sockets, which would otherwise outlast the parent's use.
    void let_go_in_child() const;

private:
    explicit Adapter(EventLoop& loop) : loop_(loop) {}

    EventLoop& loop_;
    std::shared_ptr<emu::CaptureFile> capture_;
    // Outlasts the HCA, so that the supervisor learns that it is free only once its port is.
    std::unique_ptr<SupervisorLink> supervisor_;
    host::HcaSet::Hca hca_;
    int udp_socket_ = -1;
};

}  // namespace twinpath::preload
