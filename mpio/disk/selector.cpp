#include "mpio/disk/selector.hpp"

#include <tuple>

namespace twinpath::mpio {
namespace {

constexpr int kSamplesInAverage = 8;
// A path that looks slow is tried again after this many turns and this many of its own service
// times, or a single bad sample would starve it for good.
constexpr uint64_t kTurnsBeforeRetrial = 16;
constexpr int kServiceTimesBeforeRetrial = 20;

// Greater is better. A suspect or held-out path is used, but only as a last resort.
auto standing_of(const DiskPath& path, Instant now) {
    return std::tuple{
        path.can_carry_io(), !path.monitored.is_suspect, !path.monitored.is_held_out(now),
        path.lun.access == scsi::AccessState::optimized, path.monitored.settings.priority};
}

auto best_standing(const DiskPaths& paths, Instant now) {
    decltype(standing_of(*paths.front(), now)) best{};
    for (const auto& path : paths) {
        best = std::max(best, standing_of(*path, now));
    }
    return best;
}

}  // namespace

DiskPath* Selector::choose(const DiskPaths& paths, Policy policy, Instant now) {
    const auto best = best_standing(paths, now);
    DiskPath* chosen = nullptr;
    std::pair<int64_t, uint64_t> lowest_cost;
    int64_t total_weight = 0;
    for (const auto& path : paths) {
        if (!path->can_carry_io() || standing_of(*path, now) != best) {
            continue;
        }
        if (path->has_room()) {
            path->weight_balance += path->monitored.settings.weight;
            total_weight += path->monitored.settings.weight;
            const std::pair cost{cost_of(*path, policy, now), path->last_turn};
            if (chosen == nullptr || cost < lowest_cost) {
                chosen = path.get();
                lowest_cost = cost;
            }
        }
        if (policy == Policy::failover) {
            break;
        }
    }
    if (chosen != nullptr) {
        chosen->weight_balance -= total_weight;
        chosen->last_turn = ++turn_;
        chosen->last_used = now;
    }
    if (policy != Policy::weighted) {
        std::ranges::for_each(paths, [](const auto& path) { path->weight_balance = 0; });
    }
    return chosen;
}

// Equal costs go to the path whose turn is longest ago.
int64_t Selector::cost_of(const DiskPath& path, Policy policy, Instant now) const {
    switch (policy) {
        case Policy::service_time: {
            const bool is_due_for_retrial =
                path.commands_in_flight == 0 && turn_ - path.last_turn >= kTurnsBeforeRetrial &&
                now - path.last_used >= kServiceTimesBeforeRetrial * path.service_time;
            return is_due_for_retrial ? 0
                                      : (path.commands_in_flight + 1) * path.service_time.count();
        }
        case Policy::least_queue:
            return path.commands_in_flight;
        case Policy::least_bytes:
            return static_cast<int64_t>(path.bytes_in_flight);
        case Policy::weighted:
            return -path.weight_balance;
        case Policy::round_robin:
        case Policy::failover:
            break;
    }
    return 0;
}

bool Selector::is_reserve(const DiskPath& path, const DiskPaths& paths, Instant now) {
    return !path.can_carry_io() || standing_of(path, now) != best_standing(paths, now);
}

void Selector::note_latency(DiskPath& path, Duration latency, uint32_t depth) {
    const Duration sample = latency / depth;
    if (path.service_time == 0s) {
        path.service_time = sample;
    }
    path.service_time += (sample - path.service_time) / kSamplesInAverage;
}

}  // namespace twinpath::mpio
