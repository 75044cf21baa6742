// A disk's identity, paths and state. Its requests are in disk_io.cpp.

#include "mpio/disk.hpp"

#include <fmt/core.h>

#include "transport/io/events.hpp"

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

Disk::Disk(Scheduler& scheduler, const Options& options, Relogins& relogins, Bytes zeros,
           const scsi::LunInfo& lun)
    : scheduler_(scheduler),
      options_(options.for_disk(lun)),
      zeros_(zeros),
      identity_(lun),
      fence_(scheduler, options_, lun.wwid, paths_, relogins,
             [this](IntrusiveList<Fragment>& released) {
                 writes_.retries.splice(writes_.retries.end(), released);
                 dispatch_.schedule();
             }),
      reservations_(scheduler, paths_, fence_, [this] { on_paths_changed(); }),
      dispatch_(scheduler, [this] { dispatch(); }),
      deliver_(scheduler, [this] { deliver_completions(); }),
      expiry_(scheduler, [this] { expire(); }),
      port_poll_(scheduler, [this] { ask_ports_again(); }) {}

Geometry Disk::geometry() const {
    return {.size = identity_.blocks * identity_.block_size,
            .block_size = identity_.block_size,
            .read_only = identity_.read_only || options_.read_only,
            .can_trim = identity_.is_thin && identity_.max_unmap > 0,
            .can_zero_thinly = identity_.is_thin && identity_.unmapped_reads_zero};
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
    if (fence_.blocks_writes()) {
        return "writes wait until an earlier write, which is in doubt, has been fenced";
    }
    if (lost_cached_writes_) {
        return "the target lost its cache while writes were unflushed; check the data";
    }
    if (reservations_.has_lost_key()) {
        return "this host's reservation key was preempted, cleared or forgotten by the target; "
               "register it again if this host should have access";
    }
    return {};
}

bool Disk::has_working_path() const {
    return std::ranges::any_of(paths_, &DiskPath::can_carry_io);
}

DiskPath* Disk::find_path(const MonitoredPath& monitored) const {
    const auto found = std::ranges::find_if(
        paths_, [&](const auto& path) { return &path->monitored == &monitored; });
    return found == paths_.end() ? nullptr : found->get();
}

void Disk::take_scan(MonitoredPath& monitored) {
    const std::vector<scsi::LunInfo>& luns = monitored.path->luns();
    const auto found = std::ranges::find(luns, wwid(), &scsi::LunInfo::wwid);
    DiskPath* path = find_path(monitored);
    if (found == luns.end()) {
        if (path != nullptr) {
            path->problem = explain_absence(path->path(), path->lun.lun);
            on_paths_changed();
        }
        return;
    }
    if (path == nullptr) {
        heed_early_power_on(monitored);
        const auto id_of = [](const auto& other) { return other->path().id(); };
        const auto place = std::ranges::upper_bound(paths_, monitored.path->id(), {}, id_of);
        path = paths_.insert(place, std::make_unique<DiskPath>(DiskPath{monitored}))->get();
    }
    path->lun = *found;
    path->lun.block_size = identity_.block_size;
    path->problem.clear();
    if (found->blocks != 0 && found->block_size != identity_.block_size) {
        path->problem =
            fmt::format("the block size is now {}; detach and attach again", found->block_size);
    } else if (options_.fence == FenceMethod::relogin &&
               !path->path().login().can_be_fenced_by_relogin) {
        path->problem = "this target cannot fence by relogin; use --fence auto or reset";
    } else if (found->blocks != 0) {
        identity_ = *found;
    }
    check_cache(*path);
    reservations_.note_scan(*path);
    on_paths_changed();
}

void Disk::remove_path(const MonitoredPath& monitored) {
    if (const DiskPath* path = find_path(monitored)) {
        fence_.forget(*path);
        former_nexuses_.insert(path->path().login().nexus);
        std::erase_if(paths_, [path](const auto& other) { return other.get() == path; });
        on_paths_changed();
    }
}

void Disk::on_paths_changed() {
    if (has_working_path()) {
        if (std::exchange(no_path_since_, std::nullopt)) {
            events::record(events::Kind::disk_has_path, {.disk = wwid()},
                           fmt::format("disk {} has a path again", wwid()));
        }
    } else if (!no_path_since_ && !is_shut_down_) {
        no_path_since_ = scheduler_.now();
        events::record(events::Kind::disk_no_path, {.disk = wwid()},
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
        standby->path().activate_port_for(wwid());
    }
    for (const auto& path : paths_) {
        if (path->reaches_disk() && path->lun.access != scsi::AccessState::optimized) {
            path->path().rescan();
        }
    }
}

// Every nexus that is new to a target is told of a power-on. That is no news while another path
// works, which would be told as well.
void Disk::heed_early_power_on(const MonitoredPath& monitored) {
    const bool was_known = former_nexuses_.erase(monitored.path->login().nexus) > 0;
    if (monitored.has_reported_power_on && (was_known || !has_working_path())) {
        note_cache_loss();
    }
}

void Disk::check_cache(DiskPath& path) {
    const auto& fencing = path.path().session().channel().login().fencing;
    if (!fencing) {
        return;
    }
    const srp::PortId& target = path.path().login().nexus.target;
    const auto [known, is_new] = cache_incarnations_.emplace(target, fencing->cache_incarnation);
    if (!is_new && known->second != fencing->cache_incarnation) {
        known->second = fencing->cache_incarnation;
        note_cache_loss();
    }
}

void Disk::on_unit_attention(const MonitoredPath& monitored, srp::Lun lun, scsi::SenseCode code) {
    using scsi::SenseCode;
    DiskPath* path = find_path(monitored);
    if (path == nullptr || path->lun.lun != lun) {
        return;
    }
    if (shows_cache_loss(path->path().login(), code)) {
        note_cache_loss();
    }
    if (code == SenseCode::registrations_preempted || code == SenseCode::reservations_preempted) {
        reservations_.note_preemption(*path);
    }
}

void Disk::note_cache_loss() {
    if (cache_.note_cache_loss()) {
        lost_cached_writes_ = true;
        events::record(events::Kind::cache_lost, {.disk = wwid()},
                       fmt::format("disk {}: {}", wwid(), note()));
    }
}

void Disk::shut_down() {
    is_shut_down_ = true;
    fail_waiting(IoStatus::shut_down, [](const Request&) { return true; });
    deliver_completions();
    reservations_.shut_down();
}

}  // namespace twinpath::mpio
