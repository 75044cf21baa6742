#pragma once

#include <vector>

#include "tools/target/imitation.hpp"
#include "transport/io/address.hpp"

namespace twinpath::target {

// The ports of a target, which count from 0, and the numbers by which SCSI knows them.
class PortTable {
public:
    explicit PortTable(const Imitation& imitation) : imitation_(imitation) {}

    void add(const Endpoint& endpoint) { endpoints_.push_back(endpoint); }
    uint32_t count() const { return static_cast<uint32_t>(endpoints_.size()); }
    const std::vector<Endpoint>& endpoints() const { return endpoints_; }

    std::optional<uint32_t> port_at(const IpAddress& address) const {
        const auto found = std::ranges::find(endpoints_, address, &Endpoint::address);
        return found == endpoints_.end()
                   ? std::nullopt
                   : std::optional(static_cast<uint32_t>(found - endpoints_.begin()));
    }

    uint16_t relative_port(uint32_t port) const {
        return static_cast<uint16_t>(imitation_.first_relative_port + port);
    }
    // The lowest port in the same group.
    uint32_t leader_of(uint32_t port) const { return imitation_.has_one_port_group ? 0 : port; }
    uint16_t group_of(uint32_t port) const {
        return static_cast<uint16_t>(imitation_.first_port_group + leader_of(port));
    }
    std::optional<uint32_t> leader_of_group(uint16_t group) const {
        const uint32_t port = uint32_t{group} - imitation_.first_port_group;
        return port < count() && leader_of(port) == port ? std::optional(port) : std::nullopt;
    }
    const std::vector<Imitation::RemoteGroup>& remote_groups() const {
        return imitation_.remote_groups;
    }

private:
    const Imitation& imitation_;
    std::vector<Endpoint> endpoints_;
};

}  // namespace twinpath::target
