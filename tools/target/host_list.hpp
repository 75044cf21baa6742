#pragma once

#include <set>
#include <vector>

#include "transport/io/address.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::target {

// Who is at the other end of a channel.
struct Visitor {
    IpAddress address;
    srp::PortId initiator;
    // Admitted only because a LUN names it, and so not to the LUNs that name nobody.
    bool is_guest = false;
};

// Those who may use one LUN. If it has both addresses and IDs, a visitor needs one of each.
class HostList {
public:
    bool operator==(const HostList&) const = default;

    // An IP address or an initiator port ID.
    Result<void> add(std::string_view entry);
    std::vector<std::string> entries() const;

    const std::set<IpAddress>& addresses() const { return addresses_; }
    const std::set<srp::PortId>& initiators() const { return initiators_; }

    bool admits(const Visitor& visitor) const {
        if (addresses_.empty() && initiators_.empty()) {
            return !visitor.is_guest;
        }
        return (addresses_.empty() || addresses_.contains(visitor.address)) &&
               (initiators_.empty() || initiators_.contains(visitor.initiator));
    }

private:
    std::set<IpAddress> addresses_;
    std::set<srp::PortId> initiators_;
};

}  // namespace twinpath::target
