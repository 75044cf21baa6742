#include "mpio/health/health.hpp"

#include <fmt/core.h>

#include "mpio/event_kinds.hpp"
#include "transport/io/text.hpp"

namespace twinpath::mpio {
namespace {

constexpr Duration kTick = 2ms;
constexpr Duration kFastPathTimeout = 30ms;
constexpr Duration kSlowPathTimeout = 1s;
// New I/O avoids a path once it has been silent for this part of the path timeout.
constexpr int kSuspectAfterOneIn = 5;
// So that one answer, after a stall of the target, cannot condemn a path that is about to answer.
constexpr int kMinWitnessAnswers = 3;

constexpr Duration kFlapWindow = 30s;
constexpr Duration kFirstFlapPenalty = 1s;
constexpr Duration kMaxFlapPenalty = 60s;

constexpr Duration kLossWindow = 500ms;
constexpr uint64_t kMinMessagesInWindow = 20;
constexpr double kTolerableLoss = 0.05;
// One bad window may be a short outage, and loss on all paths alike is congestion or a stall.
constexpr unsigned kBadWindowsBeforeHoldOut = 2;
constexpr double kMuchBetter = 4;

Duration next_penalty(Duration last) {
    return std::clamp(2 * last, kFirstFlapPenalty, kMaxFlapPenalty);
}

bool lead_to_same_target(const initiator::Path& first, const initiator::Path& second) {
    if (first.login().nexus.target.guid == second.login().nexus.target.guid) {
        return true;
    }
    return !first.luns().empty() && !second.luns().empty() &&
           first.luns().front().wwid == second.luns().front().wwid;
}

}  // namespace

HealthMonitor::HealthMonitor(Scheduler& scheduler, events::Sink& events, const Options& options,
                             const MonitoredPaths& paths)
    : scheduler_(scheduler),
      events_(events),
      options_(options),
      paths_(paths),
      tick_(scheduler, [this] { tick(); }) {}

void HealthMonitor::watch() {
    if (!tick_.armed()) {
        last_tick_ = scheduler_.now();
        tick_.arm_after(kTick);
    }
}

void HealthMonitor::tick() {
    const Duration elapsed = std::min(scheduler_.now() - last_tick_, 2 * kTick);
    bool keep_watching = false;
    for (const auto& monitored : paths_) {
        if (monitored->path->is_active()) {
            keep_watching |= monitored->path->session().outstanding() > 0 ||
                             monitored->path->session().channel().silent_since().has_value();
            measure_loss(*monitored);
            judge(*monitored, elapsed);
        }
    }
    if (keep_watching) {
        watch();
    }
}

void HealthMonitor::judge(MonitoredPath& monitored, Duration elapsed) {
    initiator::Path& path = *monitored.path;
    const Instant now = scheduler_.now();
    const Duration timeout = path_timeout(path);
    const srp::InitiatorChannel& channel = path.session().channel();
    std::optional<Instant> silent_since = channel.silent_since();
    const auto is_quiet = [&] {
        return silent_since && now - *silent_since >= timeout / kSuspectAfterOneIn;
    };
    if (is_quiet()) {
        // On a slow link, packets flow for a long time before any work completes.
        silent_since = std::max(*silent_since, channel.queue_pair_status().last_progress);
    }
    if (!is_quiet()) {
        if (std::exchange(monitored.silence, std::nullopt)) {
            events_.record(kPathAnswersEvent, {path.id()},
                           fmt::format("path {} answers again", path.id()));
        }
        return;
    }
    if (!monitored.silence) {
        events_.record(kPathSuspectEvent, {path.id()}, fmt::format("path {} is silent", path.id()));
    }
    if (!monitored.silence || monitored.silence->began != *silent_since) {
        monitored.silence = {.began = *silent_since, .asked_others_at = now};
        elapsed = 0s;
    }

    MonitoredPath::Silence& silence = *monitored.silence;
    silence.total += elapsed;
    silence.since_asking += elapsed;
    if (others_answered_since(path, silence.asked_others_at)) {
        silence.witnessed += std::min(silence.since_asking, timeout / kMinWitnessAnswers);
        silence.since_asking = 0s;
        silence.asked_others_at = now;
    }

    if (silence.witnessed >= timeout) {
        path.fail({Errc::timed_out, "silent for " + format_duration(now - silence.began) +
                                        " while another path answered"});
    } else if (silence.total >= stall_timeout()) {
        path.fail({Errc::timed_out, "silent for " + format_duration(now - silence.began)});
    }
}

void HealthMonitor::measure_loss(MonitoredPath& monitored) const {
    const srp::InitiatorChannel& channel = monitored.path->session().channel();
    const Instant now = scheduler_.now();
    MonitoredPath::Loss& loss = monitored.loss;
    const uint64_t messages = channel.messages_sent() - loss.messages_before;
    if (now - loss.window_began < kLossWindow || messages < kMinMessagesInWindow) {
        return;
    }
    const uint64_t retransmissions = channel.queue_pair_status().retransmitted_packets;
    loss.per_message = static_cast<double>(retransmissions - loss.retransmissions_before) /
                       static_cast<double>(messages);
    loss.window_began = now;
    loss.messages_before = channel.messages_sent();
    loss.retransmissions_before = retransmissions;
    const bool is_bad = loss.per_message > kTolerableLoss && has_much_better_sibling(monitored);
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

bool HealthMonitor::has_much_better_sibling(const MonitoredPath& monitored) const {
    return std::ranges::any_of(paths_, [&](const auto& other) {
        return other->answers() && lead_to_same_target(*monitored.path, *other->path) &&
               other->loss.per_message * kMuchBetter < monitored.loss.per_message;
    });
}

// Also probes them, for the next time that this is asked.
bool HealthMonitor::others_answered_since(const initiator::Path& path, Instant instant) const {
    bool answered = false;
    for (const auto& monitored : paths_) {
        const initiator::Path& other = *monitored->path;
        if (&other != &path && other.is_active() && lead_to_same_target(path, other)) {
            answered |= other.session().channel().has_answered_since(instant);
            other.session().channel().probe();
        }
    }
    return answered;
}

Duration HealthMonitor::path_timeout(const initiator::Path& path) const {
    const bool fence_is_cheap =
        path.login().can_be_fenced_by_relogin || options_.fence == FenceMethod::none;
    const bool is_fast = fence_is_cheap && path.hca().device->attributes().retransmits_early;
    return options_.path_timeout.value_or(is_fast ? kFastPathTimeout : kSlowPathTimeout);
}

// I/O on a silent path must come back in time to be failed when the no-path timeout says.
Duration HealthMonitor::stall_timeout() const {
    Duration no_path = options_.no_path_timeout.value_or(Duration::max());
    for (const DiskSettings& disk : options_.disks) {
        no_path = std::min(no_path, disk.no_path_timeout.value_or(std::nullopt).value_or(no_path));
    }
    const Duration timeout = std::min(options_.stall_timeout, std::max(no_path, kSlowPathTimeout));
    return std::max(timeout, options_.path_timeout.value_or(0s));
}

void HealthMonitor::note_down(MonitoredPath& path) const {
    const Instant now = scheduler_.now();
    const Instant in_use_since = std::max(path.state_since, std::min(path.held_out_until, now));
    const bool flaps = path.failures > 0 && now - in_use_since < kFlapWindow;
    path.flap_penalty = flaps ? next_penalty(path.flap_penalty) : 0s;
    path.failures += path.path->state() == initiator::PathState::disabled ? 0 : 1;
    path.silence.reset();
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
