#include "initiator/discovery/discovery.hpp"

#include <fmt/core.h>

namespace twinpath::initiator {
namespace {

// Until a portal has shown a controller.
constexpr Duration kRetryInterval = 100ms;

}  // namespace

struct Discovery::Portal {
    Portal(Discovery& discovery, std::shared_ptr<verbs::HcaNode> through, const Endpoint& endpoint)
        : hca(std::move(through)),
          status{.hca = hca->name, .portal = endpoint},
          next_sweep(discovery.scheduler_, [this, &discovery] {
              if (const Result<void> started = discovery.start_query(*this); !started) {
                  discovery.finish_query(*this, started.error());
              }
          }) {}

    bool is(std::string_view hca_name, const Endpoint& endpoint) const {
        return hca->name == hca_name && status.portal == endpoint;
    }

    void sweep_now() {
        if (!has_fixed_id) {
            next_sweep.arm_after(0s);
        }
    }

    std::shared_ptr<verbs::HcaNode> hca;
    PortalStatus status;
    bool has_fixed_id = false;
    Timer next_sweep;
    std::unique_ptr<ControllerQuery> query;
};

Discovery::Discovery(Scheduler& scheduler, verbs::DeviceTree& tree, Duration sweep_interval)
    : scheduler_(scheduler), tree_(tree), sweep_interval_(sweep_interval) {
    subscription_ = tree.subscribe(
        [this](const verbs::PnpEvent& event, verbs::ConsumerContext&) { on_pnp(event); });
}

Discovery::~Discovery() = default;

Result<void> Discovery::add_portal(const std::shared_ptr<verbs::HcaNode>& hca,
                                   const Endpoint& endpoint, std::optional<srp::PortId> target_id) {
    if (!tree_.contains(hca)) {
        return Error{Errc::invalid_handle, "that HCA has been removed; add it again first"};
    }
    if (std::ranges::any_of(portals_, [&](const Portal& p) { return p.is(hca->name, endpoint); })) {
        return Error{Errc::in_use, fmt::format("{} has a path to {} already; give each path once",
                                               hca->name, endpoint.to_string())};
    }
    Portal& portal = portals_.emplace_back(*this, hca, endpoint);
    if (target_id) {
        portal.has_fixed_id = portal.status.has_controllers = true;
        const verbs::ControllerReport given{target_id->guid, "", {target_id->extension}};
        tree_.report(hca, endpoint, {&given, 1});
        return {};
    }
    Result<void> started = start_query(portal);
    if (!started) {
        portals_.pop_back();
        if (started.error().code == Errc::unsupported) {
            return Error{Errc::unsupported,
                         "this provider cannot discover targets; give the ID with --target-id"};
        }
    }
    return started;
}

Result<void> Discovery::remove_portal(std::string_view hca, const Endpoint& endpoint) {
    if (portals_.remove_if([&](const Portal& portal) { return portal.is(hca, endpoint); }) == 0) {
        return Error{Errc::not_found, "there is no such path; 'twinpath status' lists them"};
    }
    tree_.report(tree_.find_hca(hca), endpoint, {});
    return {};
}

void Discovery::sweep() {
    for (Portal& portal : portals_) {
        portal.sweep_now();
    }
}

std::vector<PortalStatus> Discovery::portals() const {
    std::vector<PortalStatus> statuses;
    statuses.reserve(portals_.size());
    for (const Portal& portal : portals_) {
        statuses.push_back(portal.status);
    }
    return statuses;
}

void Discovery::on_pnp(const verbs::PnpEvent& event) {
    if (event.kind == verbs::PnpKind::hca_removed) {
        portals_.remove_if([&](const Portal& portal) { return portal.hca == event.hca; });
    }
    for (Portal& portal : portals_) {
        if (event.kind == verbs::PnpKind::port_active && portal.hca == event.hca) {
            portal.sweep_now();
        }
    }
}

Result<void> Discovery::start_query(Portal& portal) {
    const uint64_t transaction_id = uint64_t{++queries_started_} << 16;
    TWINPATH_ASSIGN(
        portal.query,
        ControllerQuery::start(
            scheduler_, *portal.hca->context, portal.status.portal.address, transaction_id,
            [this, &portal](const auto& found) { finish_query(portal, found); }));
    return {};
}

void Discovery::finish_query(Portal& portal, const Result<ControllerQuery::Found>& found) {
    PortalStatus& status = portal.status;
    status.last_error.reset();
    if (!found) {
        status.last_error = found.error();
    } else {
        status.has_controllers = !found->empty();
        if (found->empty()) {
            status.last_error = Error{Errc::rejected, status.portal.address.to_string() +
                                                          " has no SRP controller; start one"};
        }
        tree_.report(portal.hca, status.portal, *found);
    }
    portal.query.reset();
    if (!portal.next_sweep.armed()) {
        portal.next_sweep.arm_after(status.has_controllers ? sweep_interval_ : kRetryInterval);
    }
}

}  // namespace twinpath::initiator
