#pragma once

#include <list>

#include "initiator/discovery/controller_query.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::initiator {

struct PortalStatus {
    std::string hca;
    Endpoint portal;
    bool has_controllers = false;
    std::optional<Error> last_error;
};

// Keeps the device tree in step with what each HCA finds at the portals it was given. It sweeps
// on demand, when a port comes up, and on a timer. Silence removes nothing: that is a path's
// failure, not a change of the tree.
class Discovery : Pinned {
public:
    Discovery(Scheduler& scheduler, verbs::DeviceTree& tree, Duration sweep_interval = 30s);
    ~Discovery();

    // With a target ID nothing is asked, which a provider without QP1 needs.
    Result<void> add_portal(const std::shared_ptr<verbs::HcaNode>& hca, const Endpoint& endpoint,
                            std::optional<srp::PortId> target_id = std::nullopt);
    Result<void> remove_portal(std::string_view hca, const Endpoint& endpoint);
    void sweep();

    std::vector<PortalStatus> portals() const;

private:
    struct Portal;

    void on_pnp(const verbs::PnpEvent& event);
    Result<void> start_query(Portal& portal);
    void finish_query(Portal& portal, const Result<ControllerQuery::Found>& found);

    Scheduler& scheduler_;
    verbs::DeviceTree& tree_;
    Duration sweep_interval_;
    uint32_t queries_started_ = 0;
    std::list<Portal> portals_;
    std::unique_ptr<verbs::PnpSubscription> subscription_;
};

}  // namespace twinpath::initiator
