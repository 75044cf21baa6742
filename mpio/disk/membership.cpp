#include "mpio/disk/membership.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"

namespace twinpath::mpio {

Membership::Port Membership::Port::behind(const DiskPath& path) {
    const std::optional<scsi::NodeInfo>& node = path.path().inventory().node;
    return {.portal = path.path().portal(),
            .guid = path.path().login().nexus.target.guid,
            .instance = node ? std::optional(node->instance) : std::nullopt,
            .alua = path.lun.port,
            .all_alua_ports = path.lun.all_ports};
}

bool Membership::Port::is_of_same_node_as(const Port& other) const {
    return guid == other.guid && instance == other.instance;
}

// The controllers of an array have a port group each, and list each other's ports. Clones of a
// target with one group list the same ports too, which proves nothing. Twinpath's target has a
// group for each port, but never a partner.
bool Membership::Port::is_partner_of(const Port& other) const {
    return !instance && !other.instance && alua.group != other.alua.group &&
           std::ranges::count(all_alua_ports, other.alua) > 0 &&
           std::ranges::count(other.all_alua_ports, alua) > 0;
}

bool Membership::spans_nodes() const {
    // Unless declared so, two instances are one process before and after a restart.
    return std::ranges::any_of(members_, [this](const auto& member) {
        const Port& first = members_.begin()->second;
        return member.second.guid != first.guid ||
               (is_declared_one_ && member.second.instance != first.instance);
    });
}

bool Membership::matches(const scsi::LunInfo& lun) const {
    const bool needs_designators = lun.shares_wwid || identity_.shares_wwid;
    const bool needs_number = !lun.is_unique || !identity_.is_unique;
    return lun.wwid == identity_.wwid &&
           (!needs_designators || lun.designators == identity_.designators) &&
           (!needs_number || lun.lun == identity_.lun);
}

std::string Membership::admit(const DiskPath& path, const DiskPaths& paths) {
    std::string problem = check_geometry(path);
    if (problem.empty() && !is_declared_one_) {
        problem = check_medium(path, paths);
    }
    if (!problem.empty()) {
        return problem;
    }
    members_.insert_or_assign(path.path().portal(), Port::behind(path));
    if (path.lun.blocks != 0) {
        measured_.insert(path.path().portal());
        const scsi::LunInfo before = std::exchange(identity_, path.lun);
        // A unit that once had this name may come back.
        identity_.shares_wwid |= before.shares_wwid;
        identity_.is_unique &= before.is_unique;
    }
    return {};
}

std::string Membership::check_geometry(const DiskPath& path) const {
    const scsi::LunInfo& lun = path.lun;
    if (lun.blocks == 0) {
        return path.is_accessible() ? "the target does not tell the LUN's size; see its log" : "";
    }
    if (lun.block_size != identity_.block_size) {
        return fmt::format("the block size is now {}; detach and attach again", lun.block_size);
    }
    // Only a portal that is known to reach the disk can show that it has grown.
    const bool is_member = measured_.contains(path.path().portal());
    if (lun.blocks == identity_.blocks || (is_member && lun.blocks > identity_.blocks)) {
        return {};
    }
    return fmt::format(
        "the LUN has {} bytes here, but the disk has {}; {}", lun.blocks * lun.block_size,
        identity_.blocks * identity_.block_size,
        is_member ? "restore its size, or check its data and attach again"
                  : "it is a copy or another disk, so remove this path or give it its own WWID");
}

std::string Membership::check_medium(const DiskPath& path, const DiskPaths& paths) {
    if (path.lun.designators != identity_.designators) {
        return with_next_step("the LUN has the disk's WWID, but another serial number or name");
    }
    const Port newcomer = Port::behind(path);
    const DiskPath* rival = nullptr;
    for (const auto& other : paths) {
        if (other.get() == &path || !other->reaches_disk()) {
            continue;
        }
        if (is_one_medium(newcomer, Port::behind(*other))) {
            return {};
        }
        rival = other.get();
    }
    if (rival != nullptr) {
        // After a restart the other path is dead, and soon found to be. If it lives, there are two
        // targets, and this one must not step in later as if it were the restarted one.
        srp::InitiatorChannel& channel = rival->path().session().channel();
        if (path.excluded_since && channel.has_answered_since(*path.excluded_since)) {
            members_.erase(newcomer.portal);
            measured_.erase(newcomer.portal);
        } else {
            channel.probe();
        }
        return explain(newcomer, Port::behind(*rival));
    }
    const auto vouches = [&](const auto& member) {
        return member.first == newcomer.portal || is_one_medium(newcomer, member.second);
    };
    return members_.empty() || std::ranges::any_of(members_, vouches)
               ? ""
               : explain(newcomer, members_.begin()->second);
}

bool Membership::is_one_medium(const Port& newcomer, const Port& member) const {
    if (identity_.is_unique) {
        return newcomer.is_of_same_node_as(member) || newcomer.is_partner_of(member);
    }
    return newcomer.is_of_same_node_as(member) && newcomer.portal == member.portal;
}

std::string Membership::explain(const Port& newcomer, const Port& member) const {
    if (newcomer.is_of_same_node_as(member) || !identity_.is_unique) {
        return with_next_step(
            fmt::format("the LUN has no serial number of its own, so it may not be the disk at {}",
                        member.portal.to_string()));
    }
    return with_next_step(
        fmt::format("this is another target than {}, so the LUN may be a copy of the disk",
                    member.portal.to_string()));
}

std::string Membership::with_next_step(const std::string& cause) const {
    return fmt::format("{}; if both are one medium, attach with --disk-settings {},one-medium",
                       cause, identity_.wwid);
}

}  // namespace twinpath::mpio
