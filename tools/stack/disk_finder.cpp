#include "tools/stack/disk_finder.hpp"

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::stack {
namespace {

// How long the first disk waits for the other paths: those not heard from, and those logging in.
constexpr Duration kGraceForSilentPaths = 200ms;
constexpr Duration kGraceForSlowPaths = 3s;
// A refusal can pass, as when the target is just starting.
constexpr Duration kGraceForRefusals = 500ms;

}  // namespace

std::optional<Result<mpio::Disk*>> DiskFinder::look_for(const DiskQuery& query, Duration waited,
                                                        Duration timeout) {
    DiskChoice choice;
    const Look look = look_into(query, choice);
    if (waited < timeout && !is_decided(look, waited)) {
        return std::nullopt;
    }
    const Result<void> found = conclude(look, true);
    return found ? disk_of(choice) : found.error();
}

bool DiskFinder::shows(const DiskQuery& query) const {
    return static_cast<bool>(choose_disk(progress(), {query.name, query.destroys_data, true}));
}

Result<mpio::Disk*> DiskFinder::wait_for(const DiskQuery& query, Duration timeout,
                                         const Cancelled& is_cancelled) {
    DiskChoice choice;
    TWINPATH_TRY(wait(look_into(query, choice), timeout, is_cancelled));
    TWINPATH_ASSIGN(chosen_, disk_of(choice));
    return chosen_;
}

DiskFinder::Look DiskFinder::look_into(const DiskQuery& query, DiskChoice& choice) const {
    return [this, &query, &choice](bool has_waited) -> Result<void> {
        TWINPATH_ASSIGN(choice,
                        choose_disk(progress(), {query.name, query.destroys_data, has_waited}));
        return {};
    };
}

void DiskFinder::warn_once(const std::string& message) {
    if (warnings_given_.insert(message).second) {
        log::write(log::Level::warning, message);
    }
}

Result<mpio::Disk*> DiskFinder::disk_of(const DiskChoice& choice) {
    for (const auto& disk : multipath_.disks()) {
        for (const auto& path : disk->paths()) {
            if (&path->path() != choice.path || !path->lists_disk ||
                path->lun.lun != choice.lun.lun) {
                continue;
            }
            if (!path->problem.empty()) {
                return Error{Errc::unsupported, path->problem};
            }
            TWINPATH_TRY(check_fence_is_in_reach(*disk));
            warn_of_unused_settings();
            return disk.get();
        }
    }
    return Error{Errc::exhausted, "the targets show too many disks; give fewer paths"};
}

// Otherwise the first write would wait in silence, and then fail.
Result<void> DiskFinder::check_fence_is_in_reach(const mpio::Disk& disk) {
    if (!disk.fence().is_out_of_reach() || disk.geometry().read_only ||
        disk.fence().method() == mpio::FenceMethod::none) {
        return {};
    }
    const std::string trouble = fmt::format("disk {}: {}", disk.wwid(), disk.note());
    if (path_problems().empty()) {
        return Error{Errc::unreachable, trouble};
    }
    warn_once(trouble);
    return {};
}

Result<void> DiskFinder::wait_for_any(Duration timeout, const Cancelled& is_cancelled) {
    const auto look = [this](bool /*has_waited*/) -> Result<void> {
        for (const PathProgress& path : progress()) {
            if (path.answering != nullptr &&
                std::ranges::any_of(path.answering->luns(), &scsi::LunInfo::blocks)) {
                return {};
            }
        }
        return Error{Errc::not_found, "the target shows no disk; give it a LUN"};
    };
    return wait(look, timeout, is_cancelled);
}

bool DiskFinder::is_decided(const Look& look, Duration waited) const {
    const std::vector<PathProblem> problems = path_problems();
    const Result<void> found = look(false);
    if (found || found.error().code == Errc::in_use) {
        const bool is_slow = std::ranges::any_of(problems, &PathProblem::is_under_way);
        return problems.empty() || waited >= (is_slow ? kGraceForSlowPaths : kGraceForSilentPaths);
    }
    const bool is_unread = std::ranges::any_of(multipath_.paths(), [](const auto& monitored) {
        return !monitored->path->inventory().unread_luns.empty() ||
               std::ranges::count(monitored->path->luns(), 0, &scsi::LunInfo::blocks) > 0;
    });
    return !is_unread && waited >= kGraceForRefusals &&
           std::ranges::all_of(problems, [](const PathProblem& problem) {
               return problem.error.code == Errc::rejected;
           });
}

Result<void> DiskFinder::wait(const Look& look, Duration timeout, const Cancelled& is_cancelled) {
    const Instant start = loop_.now();
    while (!is_cancelled() && loop_.now() - start < timeout &&
           !is_decided(look, loop_.now() - start)) {
        loop_.run_for(2ms);
    }
    return conclude(look, !is_cancelled());
}

Result<void> DiskFinder::conclude(const Look& look, bool has_waited) {
    multipath_.form_disks();

    const std::vector<PathProblem> problems = path_problems();
    const bool any_is_up = std::ranges::any_of(
        multipath_.paths(), [](const auto& monitored) { return monitored->path->is_active(); });
    if (!any_is_up && !problems.empty()) {
        std::string message;
        for (const PathProblem& problem : problems) {
            message += fmt::format("{}path {}: {}", message.empty() ? "" : "\n", problem.id,
                                   problem.error.message);
        }
        return Error{Errc::unreachable, message};
    }
    Result<void> found = look(has_waited);
    for (const PathProblem& problem : problems) {
        warn_once(fmt::format("{}path {}{}: {}", found ? "going on without " : "", problem.id,
                              found ? " for now" : "", problem.error.message));
    }
    return found;
}

std::vector<DiskFinder::PathProblem> DiskFinder::path_problems() const {
    std::vector<PathProblem> problems;
    for (const initiator::PortalStatus& portal : portals_()) {
        if (!portal.has_controllers) {
            const Error silence{Errc::timed_out, "no answer yet; check the address and the target"};
            problems.push_back({initiator::path_id(portal.hca, portal.portal),
                                portal.last_error.value_or(silence)});
        }
    }
    for (const auto& monitored : multipath_.paths()) {
        const initiator::Path& path = *monitored->path;
        if (!path.is_active()) {
            const Error slow{Errc::timed_out, "still logging in; raise --connect-timeout"};
            problems.push_back({path.id(), path.last_error().value_or(slow), !path.last_error()});
        }
    }
    return problems;
}

std::vector<PathProgress> DiskFinder::progress() const {
    std::vector<PathProgress> all;
    for (const initiator::PortalStatus& portal : portals_()) {
        const PathProgress silent{initiator::path_id(portal.hca, portal.portal), portal.portal};
        // A portal may have several controllers behind it, and each of those several channels.
        std::map<srp::PortId, PathProgress> controllers;
        for (const auto& monitored : multipath_.paths()) {
            const initiator::Path& path = *monitored->path;
            if (path.goes_by(silent.id)) {
                const srp::PortId target = path.login().nexus.target;
                PathProgress& known = controllers.try_emplace(target, silent).first->second;
                known.target = target.guid;
                known.answering = path.is_active() ? &path : known.answering;
            }
        }
        for (const auto& [target, known] : controllers) {
            all.push_back(known);
        }
        if (controllers.empty()) {
            all.push_back(silent);
        }
    }
    return all;
}

Result<mpio::Disk*> DiskFinder::find(const std::string& name) const {
    if (name.empty() && chosen_ == nullptr) {
        return Error{Errc::not_found, "no disk is the default; name one with --disk"};
    }
    mpio::Disk* found = name.empty() ? chosen_ : nullptr;
    for (const auto& disk : multipath_.disks()) {
        const std::optional<uint32_t> lun = srp::number_of(disk->identity().lun);
        const bool is_named =
            lower_case(name) == disk->wwid() || name == std::to_string(lun.value_or(UINT32_MAX));
        if (is_named && std::exchange(found, disk.get()) != nullptr) {
            return Error{Errc::in_use, "several targets have LUN " + name + "; give the WWID"};
        }
    }
    if (found == nullptr) {
        return Error{Errc::not_found,
                     "there is no disk " + quoted_text(name) + "; 'twinpath status' lists them"};
    }
    return found;
}

void DiskFinder::warn_of_unused_settings() {
    for (const mpio::DiskSettings& settings : multipath_.options().disks) {
        if (std::ranges::none_of(multipath_.disks(), [&](const auto& disk) {
                return settings.apply_to(disk->wwid(), disk->identity());
            })) {
            warn_once("there are settings for disk " + settings.name + ", but no such disk yet");
        }
    }
}

}  // namespace twinpath::stack
