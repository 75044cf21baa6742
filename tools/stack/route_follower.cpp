#include "tools/stack/route_follower.hpp"

#include "initiator/path.hpp"
#include "transport/io/log.hpp"

namespace twinpath::stack {
namespace {

constexpr Duration kRouteInterval = 250ms;
// Finding out who holds a port takes time from I/O.
constexpr Duration kIntervalWhileInUse = 5s;

}  // namespace

std::string RouteFollower::Followed::id() const {
    return initiator::path_id(hca, path.portal);
}

void RouteFollower::follow(const PathSpec& path, const std::string& hca,
                           std::optional<Error> problem) {
    followed_.push_back({path, hca, std::move(problem)});
    next_look_.arm_after(kRouteInterval);
}

bool RouteFollower::forget(const std::string& id) {
    const auto found = std::ranges::find(followed_, id, &Followed::id);
    if (found == followed_.end()) {
        return false;
    }
    const bool was_waiting = found->problem.has_value();
    if (was_waiting) {
        hcas_.release_name(found->hca);
    }
    followed_.erase(found);
    return was_waiting;
}

std::vector<initiator::PortalStatus> RouteFollower::waiting() const {
    std::vector<initiator::PortalStatus> portals;
    for (const Followed& followed : followed_) {
        if (followed.problem) {
            portals.push_back({.hca = followed.hca,
                               .portal = followed.path.portal,
                               .last_error = followed.problem});
        }
    }
    return portals;
}

bool RouteFollower::is_unsettled(const Endpoint& portal) const {
    return std::ranges::any_of(followed_, [&](const Followed& followed) {
        return followed.path.portal == portal && !paths_.has_logged_in(followed.id());
    });
}

void RouteFollower::look() {
    Duration interval = kRouteInterval;
    for (Followed& followed : followed_) {
        const Result<IpAddress> local =
            local_address_for(followed.path.portal.address, hcas_.options());
        if (local && (followed.problem || *local != followed.path.local)) {
            move(followed, *local);
        }
        if (followed.problem && followed.problem->code == Errc::in_use) {
            interval = kIntervalWhileInUse;
        }
    }
    // Only now, since a route that has just come may also carry a login from the old address.
    std::erase_if(followed_, [this](const Followed& followed) {
        return !followed.problem && paths_.has_logged_in(followed.id());
    });
    if (!followed_.empty()) {
        next_look_.arm_after(interval);
    }
}

void RouteFollower::move(Followed& followed, const IpAddress& local) {
    if (followed.problem) {
        hcas_.release_name(followed.hca);
    } else {
        // It is gone already if its HCA was unplugged.
        [[maybe_unused]] const Result<void> closed =
            paths_.close(followed.hca, followed.path.portal);
    }
    followed.path.local = local;
    const Result<std::string> hca = paths_.reopen(followed.path, followed.id());
    if (!hca) {
        hcas_.reserve_name(followed.hca);
        followed.problem = hca.error();
        return;
    }
    followed.hca = *hca;
    followed.problem.reset();
    log::info("path {} follows the route from {}", followed.id(), local.to_string());
}

}  // namespace twinpath::stack
