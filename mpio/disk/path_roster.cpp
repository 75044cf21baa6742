#include "mpio/disk/path_roster.hpp"

#include <fmt/core.h>

#include "mpio/event_kinds.hpp"
#include "transport/io/log.hpp"

namespace twinpath::mpio {
namespace {

std::string explain_absence(const initiator::Path& path, srp::Lun lun) {
    const uint32_t number = srp::number_of(lun).value_or(0);
    const auto other = std::ranges::find(path.luns(), lun, &scsi::LunInfo::lun);
    if (other == path.luns().end()) {
        return fmt::format("the target no longer has LUN {}, or it stays busy", number);
    }
    return fmt::format("LUN {} is now a different disk, {}", number, other->wwid);
}

}  // namespace

PathRoster::PathRoster(Scheduler& scheduler, events::Sink& events, const Options& options,
                       std::string name, const scsi::LunInfo& lun, Handlers handlers)
    : scheduler_(scheduler),
      events_(events),
      options_(options),
      name_(std::move(name)),
      handlers_(std::move(handlers)),
      membership_(lun, options.is_one_medium) {}

DiskPath* PathRoster::find(const MonitoredPath& monitored) const {
    const auto found = std::ranges::find_if(
        paths_, [&](const auto& path) { return &path->monitored == &monitored; });
    return found == paths_.end() ? nullptr : found->get();
}

DiskState PathRoster::state() const {
    if (is_shut_down_ ||
        (no_path_since_ && options_.no_path_timeout &&
         scheduler_.running_time() - *no_path_since_ >= *options_.no_path_timeout)) {
        return DiskState::failed;
    }
    const auto works = [](const auto& path) {
        return path->can_carry_io() && path->monitored.answers();
    };
    if (std::ranges::none_of(paths_, works)) {
        return DiskState::queueing;
    }
    const auto is_well = [](const auto& path) {
        return path->reaches_disk() && path->monitored.answers();
    };
    return std::ranges::all_of(paths_, is_well) ? DiskState::healthy : DiskState::degraded;
}

bool PathRoster::has_working_path() const {
    return std::ranges::any_of(paths_, &DiskPath::can_carry_io);
}

// With a path that works, a request may be behind a fence or a slow command, and gets longer.
bool PathRoster::is_overdue(const Request& request) const {
    if (!options_.no_path_timeout) {
        return false;
    }
    const Duration grace = has_working_path() ? 2 * options_.session.command_timeout : 0s;
    return scheduler_.running_time() - request.progress.waiting_since >=
           *options_.no_path_timeout + grace;
}

void PathRoster::take_scan(MonitoredPath& monitored) {
    const std::vector<scsi::LunInfo>& luns = monitored.path->luns();
    const auto found =
        std::ranges::find_if(luns, [this](const auto& lun) { return membership_.matches(lun); });
    DiskPath* path = find(monitored);
    if (found == luns.end()) {
        if (path != nullptr) {
            path->lists_disk = false;
            path->problem = explain_absence(path->path(), path->lun.lun);
            refresh();
        }
        return;
    }
    if (path == nullptr) {
        const auto id_of = [](const auto& other) { return other->path().id(); };
        const auto place = std::ranges::upper_bound(paths_, monitored.path->id(), {}, id_of);
        path = paths_.insert(place, std::make_unique<DiskPath>(DiskPath{monitored}))->get();
    }
    path->lists_disk = true;
    path->lun = *found;
    const uint64_t blocks_before = identity().blocks;
    review(*path);
    if (identity().blocks > blocks_before) {
        for (const auto& other : paths_) {
            if (other.get() != path) {
                other->path().rescan();
            }
        }
    }
    refresh();
}

// Admits a path that lists the disk, or says why not.
void PathRoster::review(DiskPath& path) {
    const initiator::Login& login = path.path().login();
    const bool had_problem = !path.problem.empty();
    const bool lacks_fence =
        (options_.fence == FenceMethod::relogin && !login.can_be_fenced_by_relogin) ||
        (options_.fence == FenceMethod::drain && path.monitored.drain == DrainReach::nowhere);
    path.problem = lacks_fence
                       ? fmt::format("this target cannot fence by {}; use --fence auto or reset",
                                     name_of(options_.fence))
                       : membership_.admit(path, paths_);
    if (!path.problem.empty()) {
        const bool is_news = !path.excluded_since;
        path.excluded_since = path.excluded_since.value_or(scheduler_.now());
        // Most likely the target has restarted, and other paths may still bring its old answers.
        if (is_news && path.admitted_epoch) {
            handlers_.on_arrival(path);
        } else if (is_news) {
            log::warning("path {} stays out of disk {}: {}", path.path().id(), name_, path.problem);
        }
        return;
    }
    path.excluded_since.reset();
    if (std::exchange(path.admitted_epoch, login.epoch) != login.epoch || had_problem) {
        handlers_.on_arrival(path);
    }
    handlers_.on_admitted(path);
}

void PathRoster::remove(const MonitoredPath& monitored) {
    if (const DiskPath* path = find(monitored)) {
        handlers_.on_leaving(*path);
        std::erase_if(paths_, [path](const auto& other) { return other.get() == path; });
        refresh();
    }
}

void PathRoster::refresh() {
    for (const auto& path : paths_) {
        if (!path->path().is_active()) {
            path->lists_disk = false;
            path->excluded_since.reset();
        } else if (path->lists_disk && !path->problem.empty()) {
            review(*path);
        }
    }
    if (has_working_path()) {
        no_path_since_.reset();
        if (std::exchange(has_told_of_no_path_, false)) {
            events_.record(kDiskHasPathEvent, {.disk = name_},
                           fmt::format("disk {} has a path again", name_));
        }
    } else if (!is_shut_down_) {
        no_path_since_ = no_path_since_.value_or(scheduler_.running_time());
        // A path that has just logged in carries I/O as soon as its registration has been checked.
        const bool is_imminent = std::ranges::any_of(paths_, [](const auto& path) {
            return path->reaches_disk() && path->registration.bars_io &&
                   path->registration.next_attempt == Instant{};
        });
        if (!is_imminent && !std::exchange(has_told_of_no_path_, true)) {
            events_.record(kDiskNoPathEvent, {.disk = name_},
                           fmt::format("disk {} has no path; I/O is queued", name_));
        }
    }
    handlers_.on_changed();
}

}  // namespace twinpath::mpio
