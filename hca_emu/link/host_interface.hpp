#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "transport/io/address.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::emu {

// A subnet that another interface of this host is in too.
struct SharedSubnet {
    bool has_peer(const IpAddress& candidate) const;

    IpAddress address;
    IpAddress mask;
    std::vector<IpAddress> own_addresses;  // of all interfaces
    std::string other_interface;
    // Strict reverse-path filtering drops what arrives on any interface but the route's.
    bool is_filtered = false;
};

// The network interface that has an address, as it is at one moment.
struct HostInterface {
    // Fails with Errc::not_found if no interface has it.
    static Result<HostInterface> find(const IpAddress& address);
    // False for a broadcast or reserved address, and for a link-local IPv6 one, which means nothing
    // without its interface.
    static bool may_yet_have(const IpAddress& address);

    // Whether packets for this peer must name the interface, or the route would take another.
    bool must_be_named_for(const IpAddress& peer) const {
        return shared_subnet && !shared_subnet->is_filtered && shared_subnet->has_peer(peer);
    }
    // Of net.ipv4.conf: the larger of its own and that for all, which is what the kernel goes by.
    unsigned ipv4_setting(const std::string& setting) const;

    std::string name;
    unsigned index = 0;
    bool running = false;
    std::optional<SharedSubnet> shared_subnet;
};

// Follows, through rtnetlink, whether an address is on an interface that is up and has carrier.
class CarrierWatcher : Pinned {
public:
    static Result<std::unique_ptr<CarrierWatcher>> create(EventLoop& loop, const IpAddress& address,
                                                          std::function<void(bool up)> on_change);

    const std::optional<HostInterface>& interface() const { return interface_; }
    bool has_address() const { return interface_.has_value(); }
    bool up() const { return interface_ && interface_->running; }

private:
    CarrierWatcher(EventLoop& loop, const IpAddress& address, FileDescriptor netlink,
                   std::optional<HostInterface> interface, std::function<void(bool up)> on_change);
    void read_notifications();
    bool concerns_us(ConstBytes messages) const;

    IpAddress address_;
    std::optional<HostInterface> interface_;
    std::function<void(bool up)> on_change_;
    FileDescriptor netlink_;
    ReadableWatcher watcher_;
};

}  // namespace twinpath::emu
