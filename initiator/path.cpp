#include "initiator/path.hpp"

#include "initiator/event_kinds.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::initiator {
namespace {

constexpr Duration kBusyKeepAlive = 2ms;
// Also keeps the measure of the round trip fresh.
constexpr Duration kIdleKeepAlive = 100ms;
// Until it is active nobody else watches a path.
constexpr Duration kScanSilenceLimit = 1s;

constexpr Duration kBusyTargetInterval = 500ms;
constexpr unsigned kChannelShift = 56;

constexpr Duration kFirstReconnectDelay = 10ms;
constexpr Duration kMaxReconnectDelay = 500ms;
// While the target is not running, so that it is used as soon as it is.
constexpr Duration kAbsentTargetDelay = 40ms;

}  // namespace

std::string path_id(const std::string& hca, const Endpoint& portal, uint32_t channel) {
    return hca + "/" + portal.to_string() + (channel == 0 ? "" : "+" + std::to_string(channel));
}

srp::PortId initiator_id_of_channel(srp::PortId first, uint32_t channel) {
    // In the top byte, since IDs that users give tend to differ in the lowest.
    first.extension ^= uint64_t{channel} << kChannelShift;
    return first;
}

srp::PortId default_initiator_id(verbs::Guid ca_guid, const Endpoint& portal) {
    const std::string name = portal.to_string();
    return {stable_hash(text_bytes(name)), ca_guid};
}

bool differ_only_in_channel(srp::PortId first, srp::PortId second) {
    const uint64_t difference = first.extension ^ second.extension;
    return first.guid == second.guid && difference % (uint64_t{1} << kChannelShift) == 0;
}

bool is_default_id_for(const Endpoint& portal, srp::PortId id) {
    return differ_only_in_channel(id, default_initiator_id(id.guid, portal));
}

Path::Path(Scheduler& scheduler, events::Sink& events, std::shared_ptr<verbs::HcaNode> hca,
           const SessionOptions& options, PathObserver& observer, uint32_t channel)
    : scheduler_(scheduler),
      events_(events),
      hca_(std::move(hca)),
      options_(options),
      terms_(options.channel, hca_->device->attributes()),
      observer_(observer),
      id_(path_id(hca_->name, options.channel.portal, channel)),
      login_{.nexus = options.channel.nexus},
      start_scan_(scheduler, [this] { start_scan(); }),
      scan_later_(scheduler, [this] { rescan(); }),
      reconnect_(scheduler, [this] { connect(); }),
      keep_alive_(scheduler, [this] { keep_alive(); }) {
    options_.batches_equal_packets = hca_->device->attributes().batches_equal_packets;
    connect_now();
}

Path::~Path() {
    state_ = PathState::disabled;
    if (session_) {
        session_->abandon();
    }
}

bool Path::goes_by(std::string_view name) const {
    return name == id_ || name == hca_->name || name == path_id(hca_->name, portal());
}

void Path::connect_now() {
    if (state_ == PathState::waiting || state_ == PathState::disabled) {
        state_ = PathState::waiting;
        reconnect_delay_ = 0s;
        reconnect_.arm_after(0s);
    }
}

void Path::connect_no_sooner_than(Instant when) {
    if (reconnect_.armed() && reconnect_.deadline() < when) {
        reconnect_.arm_at(when);
    }
}

void Path::connect() {
    state_ = PathState::connecting;
    options_.channel.epoch = srp::channel_epoch_after(options_.channel.epoch);
    terms_.apply_to(options_.channel);
    Result<std::unique_ptr<Session>> session =
        Session::open(scheduler_, events_, *hca_->context, options_, *this);
    if (!session) {
        if (session.error().code == Errc::exhausted) {
            terms_.yield_to_lack_of_memory();
        }
        return fail(session.error());
    }
    session_ = *std::move(session);
}

void Path::on_logged_in() {
    state_ = PathState::scanning;
    login_.epoch = options_.channel.epoch;
    const std::optional<srp::FencingSupport>& fencing = session_->channel().login().fencing;
    login_.can_be_fenced_by_relogin = fencing.has_value();
    login_.connections.clear();
    // On a kernel device, Twinpath's target lets go of a connection before its tasks have ended.
    if (const auto name = session_->channel().connection_name();
        name && (!fencing || (options_.is_always_drained && fencing->anchors_connections))) {
        login_.connections.push_back(*name);
    }
    ++login_count_;
    observer_.on_logged_in(*this);
    start_scan();
    keep_alive_.arm_after(kBusyKeepAlive);
}

void Path::rescan() {
    if (is_scanning_) {
        scan_again_ = true;
    } else if (is_active()) {
        start_scan_.schedule();
    }
}

void Path::activate_port_for(const std::string& wwid) {
    wwids_to_activate_.insert(wwid);
    rescan();
}

void Path::start_scan() {
    is_scanning_ = true;
    scan_again_ = scan_is_outdated_ = false;
    LunScan::Extras extras{state_ == PathState::scanning, std::exchange(wwids_to_activate_, {})};
    if (scan_ && scan_->has_left_a_read()) {
        scans_with_reads_.push_back(std::move(scan_));
    }
    scan_ = std::make_unique<LunScan>(scheduler_, *session_, std::move(extras),
                                      std::bind_front(&Path::finish_scan, this));
}

void Path::finish_scan(Result<Inventory> inventory) {
    is_scanning_ = false;
    // The list is asked of LUN 0, and its being busy is no reason to give up the others.
    if (!inventory && inventory.error().code == Errc::timed_out && is_active()) {
        return scan_later_.arm_after(kBusyTargetInterval);
    }
    if (!inventory) {
        return session_->channel().close(inventory.error());
    }
    if (scan_again_) {
        start_scan_.schedule();
    }
    if (scan_is_outdated_) {
        return;
    }
    if (state_ == PathState::scanning) {
        const Duration round_trip = session_->channel().queue_pair_status().round_trip;
        // Twinpath's target measures the round trip for itself.
        if (!login_.can_be_fenced_by_relogin && terms_.suit_round_trip(round_trip)) {
            return session_->channel().close(
                {Errc::in_use, "logging in again with an ACK timeout that suits a round trip of " +
                                   format_duration(round_trip)});
        }
        become_active();
    }
    inventory_ = *std::move(inventory);
    if (!inventory_.unread_luns.empty()) {
        scan_later_.arm_after(kBusyTargetInterval);
    }
    luns_in_doubt_ = false;
    if (const Result<void> accepted = observer_.on_scanned(*this); !accepted) {
        session_->channel().close(accepted.error());
    }
}

void Path::become_active() {
    const verbs::Mtu mtu = session_->channel().queue_pair_status().mtu;
    events_.record(kPathUpEvent, {id_},
                   mtu < verbs::Mtu::b4096
                       ? fmt::format("path {} is up, with an MTU of {}", id_, to_underlying(mtu))
                       : fmt::format("path {} is up", id_));
    if (terms_.has_avoided_loss()) {
        log::warning(
            "path {} uses an MTU of {}, since larger packets did not get through; set the same MTU "
            "along the route",
            id_, to_underlying(mtu));
    }
    state_ = PathState::active;
    active_since_ = scheduler_.now();
    last_error_.reset();
    watch_ = std::make_unique<LunWatch>(scheduler_, *session_, inventory_, [this] {
        // A scan that is under way may be what it takes; if not, the next round tells.
        if (!is_scanning_) {
            rescan();
        }
    });
}

void Path::submit(Command& command) {
    session_->submit(command);
    if (!is_busy_) {
        is_busy_ = true;
        keep_alive_.arm_after(kBusyKeepAlive);
        observer_.on_expecting_answers(*this);
    }
}

// SRP has no keep-alive of its own, and a command that is acknowledged but not yet answered
// leaves nothing on the wire that a cut would disturb.
void Path::keep_alive() {
    srp::InitiatorChannel& channel = session_->channel();
    const std::optional<Instant> silent_since = channel.silent_since();
    const bool is_silent = silent_since && scheduler_.now() - *silent_since >= kScanSilenceLimit;
    if (state_ == PathState::scanning && (is_silent || (scan_->is_stuck() && !silent_since))) {
        return give_up_on_scan();
    }
    is_busy_ = session_->outstanding() > 0 || is_scanning_;
    const Duration interval = is_busy_ ? kBusyKeepAlive : kIdleKeepAlive;
    Instant due = channel.last_progress() + interval;
    if (due <= scheduler_.now()) {
        if (!silent_since) {
            channel.probe();
        }
        due = scheduler_.now() + interval;
    }
    keep_alive_.arm_at(due);
    if (is_active() && channel.silent_since()) {
        observer_.on_expecting_answers(*this);
    }
}

// CM does not compare the MTU with the route, so too large a value logs in and then hangs.
void Path::give_up_on_scan() {
    const uint32_t mtu = to_underlying(session_->channel().queue_pair_status().mtu);
    if (!scan_->is_checking_mtu()) {
        return fail({Errc::timed_out, "the target fell silent after login"});
    }
    terms_.note_lost_packets_of(verbs::Mtu{mtu});
    fail({Errc::timed_out,
          fmt::format("MTU mismatch: small packets get through but {}-byte ones do not; set the "
                      "same MTU along the route, or a smaller one with --mtu",
                      mtu)});
}

void Path::on_unit_attention(srp::Lun lun, scsi::SenseCode code) {
    using scsi::SenseCode;
    const bool may_be_other_disks = scsi::casts_doubt_on_identity(code);
    if (may_be_other_disks) {
        luns_in_doubt_ = scan_is_outdated_ = true;
    }
    if (may_be_other_disks || code == SenseCode::capacity_changed ||
        code == SenseCode::access_state_changed || code == SenseCode::mode_changed) {
        rescan();
    }
    observer_.on_unit_attention(*this, lun, code);
}

void Path::on_room() {
    if (is_active()) {
        observer_.on_room(*this);
    }
}

void Path::on_session_closed(const srp::ChannelFailure& failure) {
    if (failure.reject && failure.reject->latest_epoch) {
        options_.channel.epoch = std::max(options_.channel.epoch, *failure.reject->latest_epoch);
        // A clock that was set back, most likely. The next attempt passes, so it is no verdict.
        return fail({Errc::in_use, failure.error.message});
    }
    const bool is_connecting = state_ == PathState::connecting;
    if (is_connecting && terms_.yield_to(failure, hca_->device->query_port().active_mtu)) {
        reconnect_delay_ = 0s;
        return fail({Errc::in_use, failure.error.message});
    }
    if (is_connecting && (failure.error.code == Errc::timed_out ||
                          failure.connection_reject == verbs::RejectReason::no_listener)) {
        reconnect_delay_ = std::min(reconnect_delay_, kAbsentTargetDelay / 2);
        terms_.start_over();
    }
    fail(failure.error);
    if (failure.reject) {
        observer_.on_login_rejected(*this, failure.reject->reason);
    }
}

void Path::fail(const Error& reason) {
    if (is_active()) {
        terms_.start_over();
    }
    if (state_ != PathState::disabled) {
        reconnect_after(reason);
    }
}

void Path::fail_for_stuck_data() {
    const verbs::Mtu mtu = session_->channel().queue_pair_status().mtu;
    terms_.note_stuck_data(mtu);
    reconnect_after({Errc::timed_out,
                     fmt::format("small packets get through, but data in packets of up to {} bytes "
                                 "does not; set the same MTU along the route",
                                 to_underlying(mtu))});
}

void Path::reconnect_after(const Error& reason) {
    if (is_active() && scheduler_.now() - active_since_ > kMaxReconnectDelay) {
        reconnect_delay_ = 0s;
    }
    go_down(PathState::waiting, reason);
    reconnect_delay_ = std::clamp(2 * reconnect_delay_, kFirstReconnectDelay, kMaxReconnectDelay);
    reconnect_.arm_after(reconnect_delay_);
}

void Path::disable() {
    reconnect_.cancel();
    go_down(PathState::disabled, {Errc::invalid_state, "taken out of service"});
}

void Path::go_down(PathState next, const Error& reason) {
    const bool was_active = is_active();
    if (was_active && next == PathState::waiting) {
        events_.record(kPathFailedEvent, {id_},
                       fmt::format("path {} failed: {}", id_, reason.message));
    } else if (next == PathState::disabled && state_ != next) {
        events_.record(kPathDisabledEvent, {id_}, fmt::format("path {} is out of service", id_));
    } else {
        log::debug("path {}: {}", id_, reason.message);
    }
    state_ = next;
    last_error_ = reason;
    if (session_) {
        session_->abandon();
    }
    scan_.reset();
    scans_with_reads_.clear();
    watch_.reset();
    session_.reset();
    wwids_to_activate_.clear();
    start_scan_.cancel();
    scan_later_.cancel();
    keep_alive_.cancel();
    is_scanning_ = luns_in_doubt_ = is_busy_ = false;
    if (was_active) {
        observer_.on_down(*this);
    }
}

}  // namespace twinpath::initiator
