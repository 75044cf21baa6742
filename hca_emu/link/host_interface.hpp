#pragma once

#include <functional>
#include <memory>
#include <string>

#include "transport/io/address.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::emu {

// The network interface that has an address, as it is at one moment.
struct HostInterface {
    // Fails with Errc::not_found if no interface has it.
    static Result<HostInterface> find(const IpAddress& address);
    // False for a broadcast or reserved address, and for a link-local IPv6 one, which means nothing
    // without its interface.
    static bool may_yet_have(const IpAddress& address);

    std::string name;
    unsigned index = 0;
    bool running = false;
};

// Follows, through rtnetlink, whether an address is on an interface that is up and has carrier.
class CarrierWatcher : Pinned {
public:
    static Result<std::unique_ptr<CarrierWatcher>> create(EventLoop& loop, const IpAddress& address,
                                                          std::function<void(bool up)> on_change);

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
