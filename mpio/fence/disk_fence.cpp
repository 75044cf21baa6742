#include "mpio/fence/disk_fence.hpp"

#include <fmt/core.h>

#include "mpio/event_kinds.hpp"
#include "transport/io/text.hpp"

namespace twinpath::mpio {
namespace {

// The second applies once the oldest doubt is no longer young.
constexpr Duration kFirstPollInterval = 3ms;
constexpr Duration kPollInterval = 10ms;
constexpr Duration kYouth = 300ms;
// A drain waits for the commands of every LUN, so one that takes longer is held up by a hung store.
constexpr Duration kLongestDrain = 2s;
// A command may be stuck behind the very write that the reset is to abort.
constexpr Duration kQuiesceLimit = 1s;
constexpr Duration kPauseAfterFailedReset = 500ms;

}  // namespace

DiskFence::DiskFence(Scheduler& scheduler, events::Sink& events, const Options& options,
                     std::string wwid, const DiskPaths& paths, Relogins& relogins, Drains& drains,
                     std::function<void(IntrusiveList<Fragment>&)> on_fenced)
    : scheduler_(scheduler),
      events_(events),
      options_(options),
      wwid_(std::move(wwid)),
      paths_(paths),
      relogins_(relogins),
      drains_(drains),
      on_fenced_(std::move(on_fenced)),
      advance_(scheduler, [this] { advance(); }) {}

FenceMethod DiskFence::method() const {
    if (options_.fence != FenceMethod::automatic) {
        return options_.fence;
    }
    std::optional<srp::PortId> target;
    bool can_log_in = true;
    bool can_drain = true;
    for (const auto& path : paths_) {
        const initiator::Login& login = path->path().login();
        if (path->admitted_epoch) {
            target = target.value_or(login.nexus.target);
            can_log_in &= login.can_be_fenced_by_relogin && login.nexus.target == target;
            can_drain &= path->monitored.drain == DrainReach::all_portals;
        }
    }
    if (can_log_in) {
        return FenceMethod::relogin;
    }
    return can_drain ? FenceMethod::drain : FenceMethod::reset;
}

DiskFence::Doubt& DiskFence::doubt_for(const initiator::Login& login) {
    advance_soon();
    const auto found = std::ranges::find(doubts_, login, &Doubt::login);
    if (found != doubts_.end()) {
        return *found;
    }
    const auto path = std::ranges::find(
        paths_, login.nexus, [](const auto& other) { return other->path().login().nexus; });
    const std::string path_id = path == paths_.end() ? "" : (*path)->path().id();
    events_.record(kFenceStartedEvent, {path_id, wwid_},
                   fmt::format("fencing {} for disk {}",
                               path_id.empty() ? "an earlier login" : path_id, wwid_));
    const Instant now = scheduler_.now();
    const auto portal =
        path == paths_.end() ? std::nullopt : std::optional((*path)->path().portal());
    return doubts_.emplace_back(Doubt{login, now + options_.packet_lifetime, now, path_id, portal});
}

void DiskFence::hold(Fragment& fragment, const initiator::Login& login) {
    Doubt& doubt = doubt_for(login);
    doubt.held.push_back(fragment);
    doubt.was_slow_before |= scheduler_.now() - fragment.sent_at > kLongestDrain;
}

void DiskFence::inherit_doubt(const initiator::Login& login) {
    doubt_for(login).blocks_writes = true;
}

void DiskFence::give_up_on(const std::function<bool(const Fragment&)>& has_expired,
                           IntrusiveList<Fragment>& expired) {
    for (Doubt& doubt : doubts_) {
        doubt.held.remove_and_dispose_if(has_expired, [&](Fragment* fragment) {
            expired.push_back(*fragment);
            doubt.blocks_writes = true;
        });
    }
}

bool DiskFence::blocks_writes() const {
    return std::ranges::any_of(doubts_, &Doubt::blocks_writes);
}

bool DiskFence::is_out_of_reach() const {
    return std::ranges::any_of(paths_, &DiskPath::reaches_disk) &&
           std::ranges::any_of(doubts_, [this](const Doubt& doubt) {
               return std::ranges::none_of(paths_, [&](const auto& path) {
                   return path->reaches_disk() && leads_to_node_of(doubt, *path);
               });
           });
}

bool DiskFence::doubts(const srp::Nexus& nexus) const {
    return std::ranges::any_of(doubts_,
                               [&](const Doubt& doubt) { return doubt.login.nexus == nexus; });
}

bool DiskFence::doubts(const initiator::Login& login) const {
    return std::ranges::find(doubts_, login, &Doubt::login) != doubts_.end();
}

std::vector<initiator::Login> DiskFence::doubted_logins() const {
    std::vector<initiator::Login> logins;
    std::ranges::transform(doubts_, std::back_inserter(logins), &Doubt::login);
    return logins;
}

void DiskFence::advance_soon() {
    advance_.arm_after(0s);
}

void DiskFence::advance() {
    release([this](const Doubt& doubt) {
        return options_.fence == FenceMethod::none || drains_.is_fenced(doubt.login) ||
               (options_.fence != FenceMethod::reset && relogins_.is_fenced(doubt.login));
    });
    bool needs_reset = reset_state_ != ResetState::idle;
    for (Doubt& doubt : doubts_) {
        doubt.needs_reset = !try_drain(doubt) && !try_relogin(doubt) && are_packets_dead(doubt);
        needs_reset |= doubt.needs_reset;
    }
    if (needs_reset &&
        (options_.fence == FenceMethod::automatic || options_.fence == FenceMethod::reset)) {
        advance_reset();
    }
    const bool can_act = std::ranges::any_of(paths_, &DiskPath::reaches_disk);
    if ((has_doubt() && can_act) || reset_state_ == ResetState::quiescing) {
        const bool is_young = has_doubt() && scheduler_.now() - doubts_.front().began < kYouth;
        advance_.arm_after(is_young ? kFirstPollInterval : kPollInterval);
    }
}

// An earlier process has left only its initiator port ID, which was made or given for one portal.
bool DiskFence::came_through(const Doubt& doubt, const Endpoint& portal) const {
    const srp::PortId id = doubt.login.nexus.initiator;
    const auto gives_id = [&](const auto& entry) {
        const std::optional<srp::PortId>& given = entry.second.initiator_id;
        return given && initiator::differ_only_in_channel(*given, id) &&
               entry.first.ends_with(initiator::path_id("", portal));
    };
    return doubt.portal == portal || initiator::is_default_id_for(portal, id) ||
           std::ranges::any_of(options_.paths, gives_id);
}

// A target drains only its own commands, even if another serves the same medium.
bool DiskFence::leads_to_node_of(const Doubt& doubt, const DiskPath& path) const {
    const initiator::Path& via = path.path();
    const auto is_its_portal = [&](const Endpoint& portal) { return came_through(doubt, portal); };
    if (is_its_portal(via.portal())) {
        return true;
    }
    // Two of Twinpath's targets may have been given one GUID.
    const std::optional<scsi::NodeInfo>& node = via.inventory().node;
    const bool is_other_process =
        options_.is_one_medium && node && std::ranges::none_of(node->portals, is_its_portal);
    return via.login().nexus.target.guid == doubt.login.nexus.target.guid && !is_other_process;
}

// Returns whether this doubt can be left to a relogin.
bool DiskFence::try_relogin(const Doubt& doubt) {
    if (options_.fence == FenceMethod::reset || !doubt.login.can_be_fenced_by_relogin) {
        return false;
    }
    const DiskPath* via = next_answering_path([&](const DiskPath& path) {
        return path.path().login().nexus.target == doubt.login.nexus.target &&
               leads_to_node_of(doubt, path);
    });
    if (via == nullptr) {
        return false;
    }
    relogins_.fence(doubt.login, via->path());
    return !relogins_.was_refused(doubt.login.nexus);
}

// Returns whether this doubt can be left to a drain.
bool DiskFence::try_drain(const Doubt& doubt) {
    if (options_.fence != FenceMethod::automatic && options_.fence != FenceMethod::drain) {
        return false;
    }
    const DiskPath* via = next_answering_path([&](const DiskPath& path) {
        return leads_to_node_of(doubt, path) && drains_.may_work(doubt.login, path.path());
    });
    if (via == nullptr) {
        return false;
    }
    drains_.fence(doubt.login, via->path());
    put_off_next_login(doubt);
    const bool may_wait_for_another_lun = via->path().luns().size() > 1 && !doubt.was_slow_before;
    return !may_wait_for_another_lun || !drains_.is_disconnected(doubt.login) ||
           scheduler_.now() - doubt.began < kLongestDrain;
}

// Linux's target takes long to set up a login, and the teardown that writes wait for would queue
// behind it.
void DiskFence::put_off_next_login(const Doubt& doubt) {
    const Instant now = scheduler_.now();
    if (now - doubt.began >= kYouth) {
        return;
    }
    for (const auto& path : paths_) {
        if (path->path().login() == doubt.login) {
            path->path().connect_no_sooner_than(now + kPollInterval);
        }
    }
}

bool DiskFence::are_packets_dead(const Doubt& doubt) const {
    return scheduler_.now() >= doubt.packets_dead_at || drains_.is_disconnected(doubt.login);
}

// Takes the paths in turn, so that one which cannot fence does not keep the others from it.
DiskPath* DiskFence::next_answering_path(const std::function<bool(const DiskPath&)>& is_suitable) {
    for (size_t tried = 0; tried < paths_.size(); ++tried) {
        DiskPath& path = *paths_[rotation_++ % paths_.size()];
        if (path.reaches_disk() && path.monitored.answers() && is_suitable(path)) {
            return &path;
        }
    }
    return nullptr;
}

void DiskFence::advance_reset() {
    const Instant now = scheduler_.now();
    if (reset_state_ == ResetState::idle && now >= next_reset_) {
        reset_path_ = next_answering_path([this](const DiskPath& path) {
            return std::ranges::any_of(doubts_, [&](const Doubt& doubt) {
                return doubt.needs_reset && leads_to_node_of(doubt, path);
            });
        });
        if (reset_path_ != nullptr) {
            reset_state_ = ResetState::quiescing;
            reset_path_->is_quiescing = true;
            quiesce_deadline_ = now + kQuiesceLimit;
        }
    }
    if (reset_state_ != ResetState::quiescing) {
        return;
    }
    if (!reset_path_->reaches_disk() || !has_doubt()) {
        return finish_reset(false);
    }
    if (reset_path_->commands_in_flight > 0 && now < quiesce_deadline_) {
        return;
    }
    for (Doubt& doubt : doubts_) {
        doubt.covered_by_reset = are_packets_dead(doubt) && leads_to_node_of(doubt, *reset_path_);
    }
    events_.record(kLunResetEvent, {reset_path_->path().id(), wwid_},
                   fmt::format("resetting disk {} through {}, to fence writes that are in doubt",
                               wwid_, reset_path_->path().id()));
    reset_state_ = ResetState::sent;
    reset_path_->path().session().reset_lun(reset_path_->lun.lun,
                                            [this](bool done) { finish_reset(done); });
}

void DiskFence::finish_reset(bool done) {
    reset_state_ = ResetState::idle;
    std::exchange(reset_path_, nullptr)->is_quiescing = false;
    next_reset_ = scheduler_.now() + (done ? 0s : kPauseAfterFailedReset);
    release([done](const Doubt& doubt) { return done && doubt.covered_by_reset; });
    advance_soon();
}

void DiskFence::forget(const DiskPath& path) {
    if (reset_path_ == &path) {
        finish_reset(false);
    }
}

void DiskFence::release(const std::function<bool(const Doubt&)>& is_fenced) {
    IntrusiveList<Fragment> released;
    for (auto doubt = doubts_.begin(); doubt != doubts_.end();) {
        if (is_fenced(*doubt)) {
            events_.record(kFenceFinishedEvent, {doubt->path_id, wwid_},
                           fmt::format("the fence for disk {} took {}", wwid_,
                                       format_duration(scheduler_.now() - doubt->began)));
            released.splice(released.end(), doubt->held);
            doubt = doubts_.erase(doubt);
        } else {
            ++doubt;
        }
    }
    on_fenced_(released);
}

}  // namespace twinpath::mpio
