#include "tools/stack/disk_choice.hpp"

#include <fmt/core.h>

#include <set>

#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::stack {
namespace {

// A LUN that a path lists. One that could not be read has no WWID.
struct Sighting {
    const PathProgress* via = nullptr;
    scsi::LunInfo lun;
};

uint32_t number_of(const Sighting& sighting) {
    return srp::number_of(sighting.lun.lun).value_or(UINT32_MAX);
}

std::vector<Sighting> sightings_of(std::span<const PathProgress> paths) {
    std::vector<Sighting> sightings;
    for (const PathProgress& path : paths) {
        if (path.answering == nullptr) {
            continue;
        }
        for (const scsi::LunInfo& lun : path.answering->luns()) {
            sightings.push_back({&path, lun});
        }
        for (const srp::Lun lun : path.answering->inventory().unread_luns) {
            sightings.push_back({&path, {.lun = lun}});
        }
    }
    return sightings;
}

bool lead_to_one_node(const PathProgress& first, const PathProgress& second) {
    const std::optional<scsi::NodeInfo>& node = first.answering->inventory().node;
    return first.portal == second.portal ||
           (node ? node->serves(second.portal) : first.target == second.target);
}

// Whether a silent path is known to lead to a target that has answered through another.
bool is_accounted_for(const PathProgress& silent, std::span<const PathProgress> paths) {
    return std::ranges::any_of(paths, [&](const PathProgress& path) {
        return path.answering != nullptr && lead_to_one_node(path, silent);
    });
}

// Other targets than Twinpath's do not tell their addresses, but do tell how many ports they have.
bool has_port_for_each_portal(const Sighting& sighting, std::span<const PathProgress> paths) {
    std::set<Endpoint> portals;
    for (const PathProgress& path : paths) {
        portals.insert(path.portal);
    }
    return !sighting.via->answering->inventory().node &&
           sighting.lun.all_ports.size() >= portals.size();
}

Error not_found(const std::string& name) {
    if (name.empty()) {
        return {Errc::not_found, "the target shows no disk; give it a LUN"};
    }
    return {Errc::not_found, "the target has no disk " + quoted_text(name) +
                                 "; 'twinpath discover' lists its LUNs and WWIDs"};
}

// Leaves only the LUNs that go by that name.
Result<void> keep_wwid(std::vector<Sighting>& sightings, const std::string& name) {
    std::erase_if(sightings, [&](const Sighting& seen) {
        return seen.lun.wwid != name && seen.lun.numbered_wwid() != name;
    });
    for (const Sighting& seen : sightings) {
        if (seen.lun.wwid == name && seen.lun.shares_wwid) {
            return Error{Errc::in_use,
                         fmt::format("several LUNs have the WWID {}; choose one with --disk {}",
                                     name, seen.lun.numbered_wwid())};
        }
    }
    return {};
}

// `sightings` are all of one number or WWID, and the earliest path's decides.
Result<const Sighting*> choose_among(const std::vector<Sighting>& sightings) {
    const Sighting& first = sightings.front();
    const Sighting* ready = nullptr;
    for (const Sighting& other : sightings) {
        const bool is_same_node = lead_to_one_node(*first.via, *other.via);
        const bool are_both_read = !first.lun.wwid.empty() && !other.lun.wwid.empty();
        if (are_both_read && other.lun.wwid != first.lun.wwid) {
            return Error{Errc::in_use,
                         fmt::format("LUN {} is disk {} through {}, but {} through {}; choose one "
                                     "with --disk WWID",
                                     number_of(first), first.lun.wwid, first.via->id,
                                     other.lun.wwid, other.via->id)};
        }
        // A controller in standby leaves it to its partner to tell the size.
        const bool stands_in =
            is_same_node || (are_both_read && !first.via->answering->inventory().node);
        if (ready == nullptr && other.lun.blocks != 0 && stands_in) {
            ready = &other;
        }
    }
    if (ready == nullptr) {
        return Error{Errc::timed_out,
                     fmt::format("LUN {} is not ready; raise --connect-timeout to wait for it, or "
                                 "choose another with --disk",
                                 number_of(first))};
    }
    return ready;
}

}  // namespace

Result<DiskChoice> choose_disk(std::span<const PathProgress> paths, const DiskQuery& query) {
    std::vector<Sighting> sightings = sightings_of(paths);
    std::optional<uint32_t> number = parse_digits<uint32_t>(query.name, 10);
    if (query.name.empty() && !sightings.empty()) {
        number = number_of(*std::ranges::min_element(sightings, {}, number_of));
    }
    if (number) {
        std::erase_if(sightings, [&](const Sighting& seen) { return number_of(seen) != number; });
    } else {
        TWINPATH_TRY(keep_wwid(sightings, lower_case(query.name)));
    }
    if (sightings.empty()) {
        return not_found(query.name);
    }
    const Result<const Sighting*> chosen = choose_among(sightings);
    TWINPATH_TRY(chosen);
    const bool may_be_a_stand_in = query.name.empty() && number != 0;
    if (may_be_a_stand_in && query.destroys_data) {
        return Error{Errc::in_use,
                     fmt::format("there is no LUN 0, and no other is overwritten by default; if "
                                 "you mean LUN {0}, give --disk {0}",
                                 *number)};
    }

    // A later path could only make the choice ambiguous, unless it has a lower LUN.
    const bool needs_all = number && (query.destroys_data || may_be_a_stand_in);
    // A WWID says which disk is meant, if not which copy, so it does not wait for good.
    const bool needs_none = !query.destroys_data && ((!number && query.has_waited) ||
                                                     has_port_for_each_portal(**chosen, paths));
    for (const PathProgress& path : paths) {
        const bool matters = !needs_none && (needs_all || &path < sightings.front().via);
        if (path.answering == nullptr && matters && !is_accounted_for(path, paths)) {
            return Error{Errc::timed_out,
                         fmt::format("path {} does not answer, and may lead to another target; "
                                     "mend it{}",
                                     path.id,
                                     number ? ", or name the disk with --disk WWID"
                                            : ", or give a path that answers first")};
        }
    }
    return DiskChoice{(*chosen)->via->answering, (*chosen)->lun};
}

}  // namespace twinpath::stack
