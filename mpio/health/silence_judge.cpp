#include "mpio/health/silence_judge.hpp"

#include <fmt/core.h>

#include "mpio/event_kinds.hpp"
#include "transport/io/text.hpp"

namespace twinpath::mpio {
namespace {

using Question = verbs::ConnectionQuery::Question;

// The least path timeouts: where one thread at each end serves all paths, where a path's process
// may wait for a core while another's runs, and where failing over is dear or loss is repaired
// slowly.
constexpr Duration kTimeoutInTurn = 6ms;
constexpr Duration kTimeoutApart = 30ms;
constexpr Duration kCautiousTimeout = 1s;
constexpr int kRoundTripsInTimeout = 5;
// No I/O waits for an idle path, which so has time to show that it has only become slower.
constexpr Duration kIdleTimeout = 500ms;

constexpr Duration kSlack = 1ms;
// The first only shows that it is worth sending again. With 1% of loss each way, the other six all
// fail for about one lost packet in a billion.
constexpr unsigned kRounds = 7;
// A path that has come out of a silence is given three times as many rounds for a while.
constexpr unsigned kRecoveryMargin = 3;
constexpr unsigned kMostRounds = 60;
constexpr Duration kRecoveryMemory = 10s;

// New I/O avoids a path after so many rounds or, with no other path answering, after a time.
constexpr unsigned kRoundsToSuspect = 2;
constexpr Duration kLeastTimeToSuspect = 20ms;
constexpr int kSuspectAfterOneIn = 5;

constexpr Duration kQueryInterval = 10ms;
// For a portal that answers while the connection does not.
constexpr Duration kDeadConnectionTimeout = 500ms;

Duration overdue_after(Duration round_trip) {
    return round_trip * 3 / 2 + kSlack;
}

// Whether the portal keeps quiet about a connection for as long as it has it.
bool tells_of_forgetting(const MonitoredPath& monitored) {
    const auto& fencing = monitored.path->session().channel().login().fencing;
    return fencing ? fencing->anchors_connections : monitored.drain >= DrainReach::own_portal;
}

// A target that has restarted ignores the packets of old connections, but not these questions.
void query_portal(MonitoredPath& monitored) {
    MonitoredPath::Silence& silence = *monitored.silence;
    srp::InitiatorChannel& channel = monitored.path->session().channel();
    silence.next_query = silence.total + kQueryInterval;
    if (const auto name = channel.connection_name(); name && !silence.query) {
        auto query = verbs::ConnectionQuery::open(
            *monitored.path->hca().context, name->peer, *name, [&silence](Question answered) {
                silence.has_portal_answered = true;
                silence.is_forgotten |= answered == Question::is_it_forgotten;
            });
        silence.query = query ? *std::move(query) : nullptr;
    }
    if (!silence.query) {
        return;
    }
    if (std::exchange(silence.has_portal_answered, false)) {
        silence.portal_time += kQueryInterval;
        channel.resend();
    }
    if (tells_of_forgetting(monitored)) {
        silence.query->ask(Question::is_it_forgotten);
    }
    silence.query->ask(Question::is_anyone_there);
}

}  // namespace

std::optional<Error> SilenceJudge::judge(MonitoredPath& monitored, Duration elapsed) {
    const initiator::Path& path = *monitored.path;
    const srp::InitiatorChannel& channel = path.session().channel();
    const Instant now = scheduler_.now();
    Instant began = channel.silent_since().value_or(now);
    Duration round_trip{};
    if (now - began >= kSlack) {
        const verbs::QueuePairStatus status = channel.queue_pair_status();
        // On a slow link, packets flow for a long time before any work completes.
        began = std::max(began, status.last_progress);
        round_trip = status.round_trip;
    }
    if (monitored.silence && monitored.silence->began != began) {
        end_silence(monitored);
    }
    if (!monitored.silence) {
        if (now - began >= overdue_after(round_trip)) {
            monitored.silence = {.began = began, .next_query = kQueryInterval};
            start_round(monitored);
        }
        return std::nullopt;
    }

    MonitoredPath::Silence& silence = *monitored.silence;
    silence.total += elapsed;
    silence.round_time += elapsed;
    Duration timeout = path_timeout(monitored, round_trip);
    if (monitored.is_suspect && !path.session().has_callers_waiting()) {
        timeout = std::max(timeout, kIdleTimeout);
    }
    play_round(monitored, (timeout - overdue_after(round_trip)) / kRounds);
    if (silence.total >= silence.next_query) {
        query_portal(monitored);
    }
    if ((silence.rounds >= kRoundsToSuspect ||
         silence.total >= std::max(kLeastTimeToSuspect, timeout / kSuspectAfterOneIn)) &&
        !std::exchange(monitored.is_suspect, true)) {
        events_.record(kPathSuspectEvent, {path.id()}, fmt::format("path {} is silent", path.id()));
    }

    const auto silent = [&](std::string_view circumstance) {
        return Error{Errc::timed_out,
                     fmt::format("silent for {}{}", format_duration(now - began), circumstance)};
    };
    if (silence.is_forgotten && tells_of_forgetting(monitored)) {
        return Error{Errc::unreachable, "the target has restarted, or dropped the connection"};
    }
    if (silence.rounds >= rounds_to_fail(monitored)) {
        return silent(" while another path answered");
    }
    if (silence.portal_time >= std::max(timeout, kDeadConnectionTimeout)) {
        return silent(", though the target answers other small packets");
    }
    return silence.total >= stall_timeout() ? std::optional(silent("")) : std::nullopt;
}

void SilenceJudge::end_silence(MonitoredPath& monitored) {
    const unsigned rounds = monitored.silence->rounds;
    monitored.silence.reset();
    MonitoredPath::Recovery& worst = monitored.worst_recovery;
    if (rounds >= worst.rounds || scheduler_.now() - worst.at > kRecoveryMemory) {
        worst = {rounds, scheduler_.now()};
    }
    monitored.loss.silences += rounds > 0 ? 1 : 0;
    if (std::exchange(monitored.is_suspect, false)) {
        const std::string& id = monitored.path->id();
        events_.record(kPathAnswersEvent, {id}, fmt::format("path {} answers again", id));
    }
}

void SilenceJudge::play_round(MonitoredPath& monitored, Duration length) {
    MonitoredPath::Silence& silence = *monitored.silence;
    bool is_witnessed = false;
    for (const auto& other : paths_) {
        if (other->path->is_active() && monitored.shares_target_with(*other)) {
            srp::InitiatorChannel& channel = other->path->session().channel();
            if (channel.has_answered_since(silence.round_began)) {
                is_witnessed = true;
            } else {
                channel.probe();
            }
        }
    }
    if (is_witnessed && silence.round_time + kSlack / 2 >= length) {
        ++silence.rounds;
        start_round(monitored);
    }
}

void SilenceJudge::start_round(MonitoredPath& monitored) {
    monitored.silence->round_began = scheduler_.now();
    monitored.silence->round_time = 0s;
    // Not before another path has shown that the target is running.
    if (monitored.silence->rounds > 0) {
        monitored.path->session().channel().resend();
    }
    for (const auto& other : paths_) {
        if (other->path->is_active() && monitored.shares_target_with(*other)) {
            other->path->session().channel().probe();
        }
    }
}

unsigned SilenceJudge::rounds_to_fail(const MonitoredPath& monitored) const {
    const MonitoredPath::Recovery& worst = monitored.worst_recovery;
    if (options_.path_timeout || scheduler_.now() - worst.at > kRecoveryMemory) {
        return kRounds;
    }
    return std::clamp(kRecoveryMargin * worst.rounds, kRounds, kMostRounds);
}

Duration SilenceJudge::least_timeout_for(const MonitoredPath& monitored) const {
    const initiator::Path& path = *monitored.path;
    const verbs::DeviceAttributes& device = path.hca().device->attributes();
    const std::optional<srp::FencingSupport>& fencing = path.session().channel().login().fencing;
    const bool is_fence_cheap =
        options_.fence == FenceMethod::none ||
        (options_.fence != FenceMethod::reset &&
         (fencing.has_value() || monitored.drain == DrainReach::all_portals));
    if (!is_fence_cheap || !device.retransmits_early) {
        return kCautiousTimeout;
    }
    const auto process_of = [](const initiator::Path& of) {
        return of.inventory().node ? of.inventory().node->instance : 0;
    };
    const bool is_one_process = std::ranges::all_of(paths_, [&](const auto& other) {
        return !other->path->is_active() || !monitored.shares_target_with(*other) ||
               process_of(*other->path) == process_of(path);
    });
    return is_one_process && device.answers_in_turn && fencing && fencing->answers_in_turn
               ? kTimeoutInTurn
               : kTimeoutApart;
}

Duration SilenceJudge::path_timeout(const MonitoredPath& monitored, Duration round_trip) const {
    return options_.path_timeout.value_or(
        std::max(monitored.least_timeout, kRoundTripsInTimeout * round_trip));
}

// I/O on a silent path must come back in time to be failed when the no-path timeout says.
Duration SilenceJudge::stall_timeout() const {
    Duration no_path = options_.no_path_timeout.value_or(Duration::max());
    for (const DiskSettings& disk : options_.disks) {
        no_path = std::min(no_path, disk.no_path_timeout.value_or(std::nullopt).value_or(no_path));
    }
    const Duration timeout = std::min(options_.stall_timeout, std::max(no_path, kCautiousTimeout));
    return std::max(timeout, options_.path_timeout.value_or(0s));
}

}  // namespace twinpath::mpio
