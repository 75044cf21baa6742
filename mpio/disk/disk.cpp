// A disk's identity, paths and state. Its requests are in disk_io.cpp.

#include "mpio/disk/disk.hpp"

#include <fmt/core.h>

#include "mpio/event_kinds.hpp"
#include "transport/io/log.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::mpio {
namespace {

// A port that comes out of a transition says so only in answer to a command.
constexpr Duration kPortPollInterval = 100ms;
constexpr Duration kIdlePortPollInterval = 2s;
// Long enough to have asked every port once, and for a path that only stumbled to be back.
constexpr Duration kWaitBeforeActivating = 2 * kPortPollInterval;

std::string explain_absence(const initiator::Path& path, srp::Lun lun) {
    const uint32_t number = srp::number_of(lun).value_or(0);
    const auto other = std::ranges::find(path.luns(), lun, &scsi::LunInfo::lun);
    if (other == path.luns().end()) {
        return fmt::format("the target no longer has LUN {}, or it stays busy", number);
    }
    return fmt::format("LUN {} is now a different disk, {}", number, other->wwid);
}

}  // namespace

Disk::Disk(const Services& services, const Options& options, std::string name,
           const scsi::LunInfo& lun)
    : scheduler_(services.scheduler),
      events_(services.events),
      ledger_(services.ledger),
      zeros_(services.zeros),
      name_(std::move(name)),
      options_(options.for_disk(name_, lun)),
      membership_(lun, options_.is_one_medium),
      cache_(scheduler_, events_, *this, lun.block_size,
             {.on_flush_judged = std::bind_front(&Disk::finish, this),
              .on_room = [this] { on_room(); }}),
      fence_(scheduler_, events_, options_, name_, paths_, services.relogins,
             std::bind_front(&Disk::on_fenced, this)),
      reservations_(scheduler_, events_, paths_, fence_, [this] { on_paths_changed(); }),
      claim_(reservations_, fence_),
      dispatch_(scheduler_, [this] { dispatch(); }),
      deliver_(scheduler_, [this] { deliver_completions(); }),
      expiry_(scheduler_, [this] { expire(); }),
      port_poll_(scheduler_, [this] { ask_ports_again(); }) {}

Geometry Disk::geometry() const {
    const scsi::LunInfo& lun = identity();
    return {.size = lun.blocks * lun.block_size,
            .block_size = lun.block_size,
            .read_only = lun.read_only || options_.read_only,
            .can_trim = lun.is_thin && lun.max_unmap > 0,
            .can_zero_thinly = lun.is_thin && lun.unmapped_reads_zero};
}

DiskState Disk::state() const {
    if (is_shut_down_ || (no_path_since_ && options_.no_path_timeout &&
                          scheduler_.now() - *no_path_since_ >= *options_.no_path_timeout)) {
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

std::string Disk::note() const {
    if (reservations_.has_lost_key()) {
        return "this host's reservation key was preempted, cleared or forgotten by the target, so "
               "it does not write; if no other host has the disk, attach or register again";
    }
    if (fence_.is_out_of_reach()) {
        return "a write is in doubt at a target that no path reaches; restore a path to it, or, if "
               "that target is switched off for good, attach once with --fence none";
    }
    if (fence_.blocks_writes()) {
        return "writes wait until an earlier write, which is in doubt, has been fenced";
    }
    return std::string(cache_.losses().count > 0 ? CacheWatch::kLossNote : "");
}

bool Disk::has_working_path() const {
    return std::ranges::any_of(paths_, &DiskPath::can_carry_io);
}

DiskPath* Disk::find_path(const MonitoredPath& monitored) const {
    const auto found = std::ranges::find_if(
        paths_, [&](const auto& path) { return &path->monitored == &monitored; });
    return found == paths_.end() ? nullptr : found->get();
}

void Disk::inherit_doubts() {
    // Where it had to be made unique, an earlier process may have known the disk by either name.
    for (const std::string& name : std::set{name_, identity().wwid}) {
        for (const initiator::Login& login : ledger_.inherited_by(name)) {
            log::info("disk {} was not detached cleanly; fencing initiator port {} first", name_,
                      login.nexus.initiator.to_string());
            fence_.inherit_doubt(login);
            has_inherited_doubt_ = true;
        }
    }
}

void Disk::on_fenced(IntrusiveList<Fragment>& released) {
    if (!fence_.blocks_writes() && std::exchange(has_inherited_doubt_, false)) {
        ledger_.end_inheritance(name_);
        ledger_.end_inheritance(identity().wwid);
    }
    writes_.retries.splice(writes_.retries.end(), released);
    dispatch_.schedule();
}

void Disk::take_scan(MonitoredPath& monitored) {
    const std::vector<scsi::LunInfo>& luns = monitored.path->luns();
    const auto found = std::ranges::find_if(luns, std::bind_front(&Disk::matches, this));
    DiskPath* path = find_path(monitored);
    if (found == luns.end()) {
        if (path != nullptr) {
            path->lists_disk = false;
            path->problem = explain_absence(path->path(), path->lun.lun);
            on_paths_changed();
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
    on_paths_changed();
}

// Admits a path that lists the disk, or says why not.
void Disk::review(DiskPath& path) {
    const initiator::Login& login = path.path().login();
    const bool had_problem = !path.problem.empty();
    const bool lacks_fence =
        options_.fence == FenceMethod::relogin && !login.can_be_fenced_by_relogin;
    path.problem = lacks_fence ? "this target cannot fence by relogin; use --fence auto or reset"
                               : membership_.admit(path, paths_);
    if (!path.problem.empty()) {
        const bool is_news = !path.excluded_since;
        path.excluded_since = path.excluded_since.value_or(scheduler_.now());
        // Most likely the target has restarted, and other paths may still bring its old answers.
        if (is_news && path.admitted_epoch) {
            cache_.note_arrival(path);
        } else if (is_news) {
            log::warning("path {} stays out of disk {}: {}", path.path().id(), name_, path.problem);
        }
        return;
    }
    path.excluded_since.reset();
    if (std::exchange(path.admitted_epoch, login.epoch) != login.epoch || had_problem) {
        cache_.note_arrival(path);
    }
    reservations_.note_scan(path);
}

void Disk::remove_path(const MonitoredPath& monitored) {
    if (const DiskPath* path = find_path(monitored)) {
        fence_.forget(*path);
        std::erase_if(paths_, [path](const auto& other) { return other.get() == path; });
        on_paths_changed();
    }
}

void Disk::on_paths_changed() {
    for (const auto& path : paths_) {
        if (!path->path().is_active()) {
            path->lists_disk = false;
            path->excluded_since.reset();
        } else if (path->lists_disk && !path->problem.empty()) {
            review(*path);
        }
    }
    if (has_working_path()) {
        if (std::exchange(no_path_since_, std::nullopt)) {
            events_.record(kDiskHasPathEvent, {.disk = wwid()},
                           fmt::format("disk {} has a path again", wwid()));
        }
    } else if (!no_path_since_ && !is_shut_down_) {
        no_path_since_ = scheduler_.now();
        events_.record(kDiskNoPathEvent, {.disk = wwid()},
                       fmt::format("disk {} has no path; I/O is queued", wwid()));
    }
    port_poll_.arm_by(scheduler_.now() +
                      (no_path_since_ ? kPortPollInterval : kIdlePortPollInterval));
    fence_.advance_soon();
    dispatch_.schedule();
}

// The standby ports take turns, so that one which refuses does not keep the others from it.
DiskPath* Disk::path_to_activate() {
    if (!no_path_since_ || scheduler_.now() - *no_path_since_ < kWaitBeforeActivating) {
        return nullptr;
    }
    std::vector<DiskPath*> standby;
    for (const auto& path : paths_) {
        if (!path->reaches_disk()) {
            continue;
        }
        if (path->is_accessible() || path->lun.access == scsi::AccessState::transitioning) {
            return nullptr;
        }
        if (path->lun.can_be_activated() && path->monitored.answers()) {
            standby.push_back(path.get());
        }
    }
    return standby.empty() ? nullptr : standby[activations_++ % standby.size()];
}

void Disk::ask_ports_again() {
    if (const DiskPath* standby = path_to_activate()) {
        standby->path().activate_port_for(identity().wwid);
    }
    // An idle path has not heard that the disk has grown, if that is why another shows more.
    const bool may_have_grown = std::ranges::any_of(paths_, [this](const auto& path) {
        return path->lists_disk && path->lun.blocks > identity().blocks;
    });
    for (const auto& path : paths_) {
        if (may_have_grown || !path->problem.empty() ||
            path->lun.access != scsi::AccessState::optimized) {
            path->path().rescan();
        }
    }
}

void Disk::on_unit_attention(const MonitoredPath& monitored, srp::Lun lun, scsi::SenseCode code) {
    using scsi::SenseCode;
    DiskPath* path = find_path(monitored);
    if (path == nullptr || (path->lun.lun != lun && code != SenseCode::luns_changed)) {
        return;
    }
    if (scsi::tells_of_reset(code) || scsi::casts_doubt_on_identity(code)) {
        path->witness_since = scheduler_.now();
    }
    if (path->reaches_disk() &&
        (code == SenseCode::registrations_preempted || code == SenseCode::reservations_preempted)) {
        reservations_.note_preemption();
    } else if (scsi::tells_of_reset(code)) {
        reservations_.note_conflict(*path);
    }
}

// A write that was acknowledged may have failed on its way out of the cache.
void Disk::on_deferred_error(const MonitoredPath& monitored, srp::Lun lun) {
    const DiskPath* path = find_path(monitored);
    if (path == nullptr || path->lun.lun != lun) {
        return;
    }
    for (const auto& each : paths_) {
        each->witness_since = scheduler_.now();
    }
}

void Disk::shut_down() {
    is_shut_down_ = true;
    fail_waiting(IoStatus::shut_down, [](const Request&) { return true; });
    // A flush may end only because the reads that it waited for have.
    const bool held_flushes = cache_.holds_flushes();
    deliver_completions();
    if (held_flushes) {
        deliver_completions();
    }
    reservations_.shut_down();
}

}  // namespace twinpath::mpio
