#include "mpio/multipath.hpp"

#include "mpio/event_kinds.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::mpio {
namespace {

// A target that keeps inventing disks must not use up our memory.
constexpr size_t kMaxDisks = 4096;
// Long enough for the other paths to log in, one of which may well be optimized.
constexpr Duration kCapacityPollInterval = 1s;

srp::PortId target_port_of(const verbs::PnpEvent& event) {
    return {event.path.id_extension, event.controller->key.ioc_guid};
}

}  // namespace

Result<std::unique_ptr<Multipath>> Multipath::create(Scheduler& scheduler, events::Sink& events,
                                                     verbs::DeviceTree& tree,
                                                     initiator::Discovery& discovery,
                                                     const Options& options, Ledger* ledger,
                                                     DiskMemories* memories) {
    Result<PageBuffer> zeros = PageBuffer::allocate(kMaxTransfer);
    TWINPATH_TRY(zeros);
    std::unique_ptr<Multipath> multipath(
        new Multipath(scheduler, events, discovery, options, ledger, *std::move(zeros)));
    multipath->memories_ = memories;
    multipath->subscription_ =
        tree.subscribe([self = multipath.get()](const verbs::PnpEvent& event,
                                                verbs::ConsumerContext&) { self->on_pnp(event); });
    return multipath;
}

Multipath::Multipath(Scheduler& scheduler, events::Sink& events, initiator::Discovery& discovery,
                     const Options& options, Ledger* ledger, PageBuffer zeros)
    : scheduler_(scheduler),
      events_(events),
      discovery_(discovery),
      options_(options),
      zeros_(std::move(zeros)),
      ledger_(ledger, [this] { return doubted_logins(); }),
      health_(scheduler, events, options_, paths_),
      relogins_(scheduler, !options.may_join_targets(),
                [this] {
                    for (const auto& disk : disks_) {
                        disk->fence().advance_soon();
                    }
                }),
      drains_(scheduler, [this] { review_fences(); }),
      capacity_poll_(scheduler, [this] { ask_for_missing_capacities(); }) {}

void Multipath::on_pnp(const verbs::PnpEvent& event) {
    for (uint32_t channel = 0; channel < options_.channels; ++channel) {
        if (event.kind == verbs::PnpKind::path_added) {
            add_path(event, channel);
        } else if (event.kind == verbs::PnpKind::path_removed) {
            remove_path(event);
        }
    }
    for (const auto& monitored : paths_) {
        initiator::Path& path = *monitored->path;
        if (&path.hca() != event.hca.get()) {
            continue;
        }
        if (event.kind == verbs::PnpKind::port_down) {
            path.fail({Errc::unreachable, "the port of " + event.hca->name + " is down"});
        } else if (event.kind == verbs::PnpKind::port_active &&
                   path.state() == initiator::PathState::waiting) {
            path.connect_now();
        }
    }
}

void Multipath::add_path(const verbs::PnpEvent& event, uint32_t channel_index) {
    auto added = std::make_unique<MonitoredPath>();
    added->settings = options_.paths[initiator::path_id(event.hca->name, event.path.portal)];
    added->state_since = scheduler_.now();

    initiator::SessionOptions session = options_.session;
    session.is_always_drained = options_.fence == FenceMethod::drain;
    srp::ChannelOptions& channel = session.channel;
    channel.is_sole_target = !options_.may_join_targets();
    channel.portal = event.path.portal;
    channel.nexus.target = target_port_of(event);
    const srp::PortId first_id = added->settings.initiator_id.value_or(
        initiator::default_initiator_id(event.controller->key.ca_guid, event.path.portal));
    channel.nexus.initiator = initiator::initiator_id_of_channel(first_id, channel_index);
    channel.epoch = std::max(channel.epoch, ledger_.last_epoch(channel.nexus));

    initiator::PathObserver& observer = *this;
    added->path = std::make_unique<initiator::Path>(scheduler_, events_, event.hca, session,
                                                    observer, channel_index);
    paths_.push_back(std::move(added));
}

void Multipath::remove_path(const verbs::PnpEvent& event) {
    const auto removed = std::ranges::find_if(paths_, [&](const auto& monitored) {
        const initiator::Path& path = *monitored->path;
        return &path.hca() == event.hca.get() && path.portal() == event.path.portal &&
               path.login().nexus.target == target_port_of(event);
    });
    initiator::Path& path = *(*removed)->path;
    path.disable();
    // If it comes back, its logins must still count as later than those in doubt.
    srp::Epoch& first_epoch = options_.session.channel.epoch;
    first_epoch = std::max(first_epoch, path.latest_epoch());
    for (const auto& disk : disks_) {
        disk->remove_path(**removed);
    }
    paths_.erase(removed);
}

void Multipath::set_policy(Policy policy) {
    options_.policy = policy;
    for (const auto& disk : disks_) {
        disk->set_policy(policy);
    }
}

void Multipath::set_path_settings(const std::string& id, const PathSettings& settings) {
    options_.paths[id] = settings;
    for (const auto& monitored : paths_) {
        if (monitored->path->goes_by(id)) {
            monitored->settings = settings;
        }
    }
}

Result<std::vector<MonitoredPath*>> Multipath::paths_named(std::string_view id) const {
    std::vector<MonitoredPath*> named;
    for (const auto& monitored : paths_) {
        if (monitored->path->goes_by(id)) {
            named.push_back(monitored.get());
        }
    }
    if (named.empty() || !subscription_) {
        return Error{Errc::not_found,
                     "there is no path " + quoted_text(id) + "; 'twinpath status' lists them"};
    }
    return named;
}

Result<void> Multipath::disable_path(std::string_view id) {
    const auto named = paths_named(id);
    TWINPATH_TRY(named);
    for (MonitoredPath* monitored : *named) {
        monitored->path->disable();
    }
    return {};
}

Result<void> Multipath::reinstate_path(std::string_view id) {
    const auto named = paths_named(id);
    TWINPATH_TRY(named);
    for (MonitoredPath* monitored : *named) {
        monitored->awaits_failback = false;
        monitored->held_out_until = monitored->state_since = scheduler_.now();
        monitored->path->connect_now();
    }
    return {};
}

void Multipath::rescan() {
    discovery_.sweep();
    for (const auto& monitored : paths_) {
        monitored->path->rescan();
    }
}

void Multipath::shut_down() {
    if (!std::exchange(subscription_, nullptr)) {
        return;
    }
    for (const auto& monitored : paths_) {
        monitored->path->disable();
    }
    for (const auto& disk : disks_) {
        disk->shut_down();
    }
    if (options_.may_write()) {
        ledger_.close([this](const srp::Nexus& nexus, const std::string& wwid) {
            const Disk* disk = find_disk(wwid);
            return disk == nullptr || !disk->fence().doubts(nexus);
        });
    }
}

void Multipath::expect_writes(const std::string& wwid) {
    ledger_.expect_writes(wwid);
    enter_expected_.schedule();
}

void Multipath::enter_expected_writes() {
    for (const MonitoredPath* active : active_paths_in_order()) {
        ledger_.enter_expected(*active->path);
    }
}

MonitoredPath& Multipath::monitored(const initiator::Path& path) const {
    return **std::ranges::find(paths_, &path, [](const auto& entry) { return entry->path.get(); });
}

Disk* Multipath::find_disk(const std::string& wwid) const {
    const auto found = std::ranges::find(disks_, wwid, &Disk::wwid);
    return found == disks_.end() ? nullptr : found->get();
}

void Multipath::on_logged_in(initiator::Path& path) {
    relogins_.note_login(path.login());
    monitored(path).drain = DrainReach::unchecked;
    forget_old_connections();
}

LedgerKeeper::Logins Multipath::doubted_logins() const {
    LedgerKeeper::Logins logins;
    for (const auto& disk : disks_) {
        std::ranges::move(disk->fence().doubted_logins(), std::back_inserter(logins));
    }
    return logins;
}

void Multipath::forget_old_connections() {
    LedgerKeeper::Logins logins = doubted_logins();
    for (const auto& monitored : paths_) {
        logins.push_back(monitored->path->login());
    }
    std::set<verbs::ConnectionName> connections;
    for (const initiator::Login& login : logins) {
        connections.insert(login.connections.begin(), login.connections.end());
    }
    drains_.forget_all_but(connections);
}

// Starts the checks that are due, and acts on those that have ended.
void Multipath::review_fences() {
    const bool may_drain =
        options_.fence == FenceMethod::automatic || options_.fence == FenceMethod::drain;
    for (const auto& monitored : paths_) {
        if (may_drain && monitored->path->is_active()) {
            const DrainReach reach = drains_.reach_of(*monitored, paths_);
            const DrainReach before = std::exchange(monitored->drain, reach);
            if (options_.fence == FenceMethod::drain &&
                (before == DrainReach::nowhere) != (reach == DrainReach::nowhere)) {
                monitored->path->rescan();
            }
        }
    }
    health_.review_timeouts();
    for (const auto& disk : disks_) {
        disk->fence().advance_soon();
    }
}

Result<void> Multipath::on_scanned(initiator::Path& path) {
    if (options_.may_write()) {
        TWINPATH_TRY(ledger_.note_scan(path));
    }
    if (std::ranges::count(path.luns(), 0, &scsi::LunInfo::blocks) > 0) {
        capacity_poll_.arm_by(scheduler_.now() + kCapacityPollInterval);
    }
    if (const size_t count = path.inventory().lun_count;
        count > initiator::kMaxLunsPerTarget &&
        crowded_targets_.insert(path.login().nexus.target.guid).second) {
        log::warning(
            "the target at {} has {} LUNs, and only the first {} are used; serve the others from "
            "another target",
            path.portal().to_string(), count, initiator::kMaxLunsPerTarget);
    }
    health_.note_scanned(monitored(path));
    review_fences();
    for (const auto& disk : disks_) {
        disk->take_scan(monitored(path));
    }
    add_disks_of(path);
    // A disk may have probed a path, to learn whether its target has restarted.
    health_.watch();
    return {};
}

void Multipath::form_disks() {
    options_.defers_disks = false;
    for (const MonitoredPath* monitored : active_paths_in_order()) {
        add_disks_of(*monitored->path);
    }
}

std::vector<MonitoredPath*> Multipath::active_paths_in_order() const {
    std::vector<MonitoredPath*> active;
    for (const auto& monitored : paths_) {
        if (monitored->path->is_active()) {
            active.push_back(monitored.get());
        }
    }
    std::ranges::stable_sort(active, {}, [](const auto* path) { return path->settings.place; });
    return active;
}

bool Multipath::has_disk_for(const scsi::LunInfo& lun) const {
    return std::ranges::any_of(disks_, [&](const auto& disk) { return disk->matches(lun); });
}

void Multipath::add_disks_of(const initiator::Path& path) {
    for (const scsi::LunInfo& lun : path.luns()) {
        if (options_.defers_disks || lun.blocks == 0 || has_disk_for(lun)) {
            continue;
        }
        if (disks_.size() == kMaxDisks) {
            if (!std::exchange(has_left_out_disks_, true)) {
                log::warning(
                    "there are more than {} disks, so {} and any further ones are left out; use "
                    "another attach for some of the targets",
                    kMaxDisks, lun.wwid);
            }
            return;
        }
        std::string name = lun.wwid;
        if (lun.shares_wwid || find_disk(name) != nullptr) {
            name = lun.numbered_wwid();
            log::warning(
                "several LUNs have the WWID {}, so one is called {}; give each its own "
                "serial number",
                lun.wwid, name);
        }
        if (find_disk(name) == nullptr) {
            const Disk::Services services{scheduler_, events_,        relogins_, drains_,
                                          ledger_,    zeros_.bytes(), memories_};
            disks_.push_back(std::make_unique<Disk>(services, options_, name, lun));
            // Its founder comes first, since the others are compared with that.
            disks_.back()->take_scan(monitored(path));
            introduce(*disks_.back());
        }
    }
}

// There is no disk until a port has told the capacity, and only an accessible one has to.
void Multipath::ask_for_missing_capacities() {
    std::set<std::string> activated;
    std::set<std::string> measured;
    for (const MonitoredPath* monitored : active_paths_in_order()) {
        for (const scsi::LunInfo& lun : monitored->path->luns()) {
            if (lun.blocks != 0 && !lun.shares_wwid) {
                measured.insert(lun.wwid);
            }
        }
    }
    for (const auto& monitored : paths_) {
        initiator::Path& path = *monitored->path;
        for (const scsi::LunInfo& lun : path.luns()) {
            if (!path.is_active() || lun.blocks != 0 || measured.contains(lun.wwid) ||
                has_disk_for(lun)) {
                continue;
            }
            if (lun.can_be_activated() && activated.insert(lun.wwid).second) {
                path.activate_port_for(lun.wwid);
            }
            path.rescan();
        }
    }
}

void Multipath::introduce(Disk& disk) {
    events_.record(
        kDiskAddedEvent, {.disk = disk.wwid()},
        fmt::format("found disk {} of {}", disk.wwid(), format_size(disk.geometry().size)));
    // A port that would not tell the capacity may have listed the disk already.
    for (MonitoredPath* monitored : active_paths_in_order()) {
        disk.take_scan(*monitored);
    }
    if (options_.may_write()) {
        disk.inherit_doubts();
    }
    if (on_disk_added_) {
        on_disk_added_(disk);
    }
}

void Multipath::on_down(initiator::Path& path) {
    relogins_.abandon_attempts_via(path);
    drains_.abandon_attempts_via(path);
    health_.note_down(monitored(path));
    if (!subscription_) {
        return;
    }
    for (const auto& disk : disks_) {
        disk->on_paths_changed();
    }
}

void Multipath::on_login_rejected(initiator::Path& /*path*/, srp::LoginRejectReason reason) {
    if (reason == srp::LoginRejectReason::unknown_target_port) {
        discovery_.sweep();
    }
}

void Multipath::on_unit_attention(initiator::Path& path, srp::Lun lun, scsi::SenseCode code) {
    const MonitoredPath& source = monitored(path);
    for (const auto& disk : disks_) {
        disk->on_unit_attention(source, lun, code);
    }
}

void Multipath::on_deferred_error(initiator::Path& path, srp::Lun lun) {
    const MonitoredPath& source = monitored(path);
    for (const auto& disk : disks_) {
        disk->on_deferred_error(source, lun);
    }
}

// Disks share a path's tags, so they take turns at being first.
void Multipath::on_room(initiator::Path& /*path*/) {
    ++next_disk_served_;
    for (size_t i = 0; i < disks_.size(); ++i) {
        disks_[(next_disk_served_ + i) % disks_.size()]->on_room();
    }
}

void Multipath::on_expecting_answers(initiator::Path& /*path*/) {
    health_.watch();
}

}  // namespace twinpath::mpio
