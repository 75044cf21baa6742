#include "mpio/health/health.hpp"

#include <fmt/core.h>

#include "mpio/event_kinds.hpp"
#include "transport/io/text.hpp"

namespace twinpath::mpio {
namespace {

constexpr Duration kShortestTick = 1ms;
constexpr Duration kLongestTick = 5ms;
constexpr int kTicksInTimeout = 30;
// A silence that no other path has witnessed by then is a stall, and needs no close look.
constexpr Duration kStallBegins = 100ms;

// The target has sent one request this often in vain, and has not stopped.
constexpr uint32_t kRepeatsWhenStuck = 6;
constexpr Duration kLongestRepeatInterval = 100ms;
// With no better path to go to, a smaller MTU is all that a new login can bring. With no I/O
// waiting, there is time to see whether the path has only become slower.
constexpr Duration kPatientStuckTimeout = 1s;

constexpr Duration kFlapWindow = 30s;
constexpr Duration kFirstFlapPenalty = 1s;
constexpr Duration kMaxFlapPenalty = 60s;

constexpr Duration kLossWindow = 500ms;
constexpr uint64_t kMinPacketsInWindow = 50;
constexpr double kTolerableLoss = 0.02;
// One bad window may be a short outage, and loss on all paths alike is congestion or a stall.
constexpr unsigned kBadWindowsBeforeHoldOut = 2;
constexpr double kMuchBetter = 4;

Duration next_penalty(Duration last) {
    return std::clamp(2 * last, kFirstFlapPenalty, kMaxFlapPenalty);
}

}  // namespace

HealthMonitor::HealthMonitor(Scheduler& scheduler, events::Sink& events, const Options& options,
                             const MonitoredPaths& paths)
    : scheduler_(scheduler),
      events_(events),
      options_(options),
      paths_(paths),
      silences_(scheduler, events, options, paths),
      tick_(scheduler, [this] { tick(); }) {}

void HealthMonitor::watch() {
    if (!tick_.armed()) {
        last_tick_ = scheduler_.now();
    }
    tick_.arm_by(scheduler_.now() + kShortestTick);
}

void HealthMonitor::tick() {
    const Instant now = scheduler_.now();
    const Duration elapsed = std::min(now - std::exchange(last_tick_, now), 2 * kLongestTick);
    for (const auto& monitored : paths_) {
        if (monitored->path->is_active()) {
            examine(*monitored, elapsed);
        }
    }
    for (const auto& monitored : paths_) {
        const initiator::Path& path = *monitored->path;
        if (path.is_active() &&
            (path.session().outstanding() > 0 || path.session().channel().silent_since())) {
            tick_.arm_by(now + time_to_next_look(*monitored));
        }
    }
}

Duration HealthMonitor::time_to_next_look(const MonitoredPath& monitored) const {
    if (monitored.silence && monitored.silence->round_time > kStallBegins) {
        return kLongestTick;
    }
    const Duration timeout = silences_.path_timeout(monitored, Duration::zero());
    return std::clamp(timeout / kTicksInTimeout, kShortestTick, kLongestTick);
}

void HealthMonitor::examine(MonitoredPath& monitored, Duration elapsed) {
    initiator::Path& path = *monitored.path;
    if (const std::optional<Error> verdict = silences_.judge(monitored, elapsed)) {
        return path.fail(*verdict);
    }
    // A kernel device would be asked through a system call, and have nothing to tell.
    if (!path.hca().device->attributes().retransmits_early) {
        return;
    }
    const verbs::QueuePairStatus status = path.session().channel().queue_pair_status();
    if (is_stuck(monitored, status)) {
        return path.fail_for_stuck_data();
    }
    measure_loss(monitored, status);
}

// Our probes are answered whatever becomes of the target's packets, or of our replies to them.
bool HealthMonitor::is_stuck(const MonitoredPath& monitored,
                             const verbs::QueuePairStatus& status) const {
    const verbs::Repeats& repeats = status.repeats;
    if (repeats.count < kRepeatsWhenStuck) {
        return false;
    }
    const Duration timeout = silences_.path_timeout(monitored, status.round_trip);
    const bool has_sibling = std::ranges::any_of(paths_, [&](const auto& other) {
        return other->answers() && monitored.shares_target_with(*other);
    });
    const bool is_urgent = has_sibling && monitored.path->session().has_callers_waiting();
    return repeats.latest - repeats.first >=
               (is_urgent ? timeout : std::max(timeout, kPatientStuckTimeout)) &&
           scheduler_.now() - repeats.latest <= kLongestRepeatInterval;
}

void HealthMonitor::measure_loss(MonitoredPath& monitored,
                                 const verbs::QueuePairStatus& status) const {
    const Instant now = scheduler_.now();
    MonitoredPath::Loss& loss = monitored.loss;
    const uint64_t packets = status.delivered_packets - loss.packets_before;
    if (now - loss.window_began < kLossWindow || packets < kMinPacketsInWindow) {
        return;
    }
    // A timeout is no evidence: the peer may only have been waiting for a core.
    const uint64_t losses = status.gaps - loss.gaps_before + std::exchange(loss.silences, 0);
    loss.per_packet = static_cast<double>(losses) / static_cast<double>(packets);
    loss.window_began = now;
    loss.packets_before = status.delivered_packets;
    loss.gaps_before = status.gaps;
    const bool is_bad =
        loss.per_packet > kTolerableLoss && std::ranges::any_of(paths_, [&](const auto& other) {
            return other->answers() && monitored.shares_target_with(*other) &&
                   other->loss.per_packet * kMuchBetter < loss.per_packet;
        });
    loss.bad_windows = is_bad ? loss.bad_windows + 1 : 0;
    if (loss.bad_windows < kBadWindowsBeforeHoldOut || monitored.is_held_out(now)) {
        return;
    }
    const bool has_relapsed = now - monitored.held_out_until < kFlapWindow;
    monitored.flap_penalty = next_penalty(has_relapsed ? monitored.flap_penalty : 0s);
    monitored.held_out_until = now + monitored.flap_penalty;
    events_.record(kPathHeldOutEvent, {monitored.path->id()},
                   fmt::format("path {} loses packets; it is a last resort for {}",
                               monitored.path->id(), format_duration(monitored.flap_penalty)));
}

Duration HealthMonitor::path_timeout(const MonitoredPath& monitored) const {
    const srp::InitiatorChannel& channel = monitored.path->session().channel();
    return silences_.path_timeout(monitored, channel.queue_pair_status().round_trip);
}

void HealthMonitor::review_timeouts() const {
    for (const auto& monitored : paths_) {
        if (monitored->path->is_active()) {
            monitored->least_timeout = silences_.least_timeout_for(*monitored);
        }
    }
}

void HealthMonitor::note_down(MonitoredPath& path) const {
    const Instant now = scheduler_.now();
    const Instant in_use_since = std::max(path.state_since, std::min(path.held_out_until, now));
    const bool flaps = path.failures > 0 && now - in_use_since < kFlapWindow;
    path.flap_penalty = flaps ? next_penalty(path.flap_penalty) : 0s;
    path.failures += path.path->state() == initiator::PathState::disabled ? 0 : 1;
    path.silence.reset();
    path.is_suspect = false;
    path.worst_recovery = {};
    path.loss = {};
    path.state_since = now;
    path.awaits_failback = true;
}

void HealthMonitor::note_scanned(MonitoredPath& path) const {
    if (!std::exchange(path.awaits_failback, false)) {
        return;
    }
    path.state_since = scheduler_.now();
    path.held_out_until =
        options_.failback_delay
            ? path.state_since + std::max(*options_.failback_delay, path.flap_penalty)
            : Instant::max();
}

}  // namespace twinpath::mpio
