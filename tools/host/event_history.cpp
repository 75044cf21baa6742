#include "tools/host/event_history.hpp"

#include <algorithm>

namespace twinpath::host {

EventHistory::EventHistory(std::initializer_list<std::span<const events::Kind>> layers) {
    for (const std::span<const events::Kind> kinds : layers) {
        for (const events::Kind& kind : kinds) {
            tally_of(kind);
        }
    }
    tally_of(events::kAdmin);
}

std::vector<Event> EventHistory::since(uint64_t sequence) const {
    std::vector<Event> found;
    for (const Tally& tally : tallies_) {
        const auto first = std::ranges::upper_bound(tally.kept, sequence, {}, &Event::sequence);
        found.insert(found.end(), first, tally.kept.end());
    }
    std::ranges::sort(found, {}, &Event::sequence);
    return found;
}

void EventHistory::keep(const events::Kind& kind, const events::Subject& subject,
                        const std::string& message) {
    Tally& tally = tally_of(kind);
    ++tally.count;
    if (tally.kept.size() == kKeptOfEachKind) {
        tally.kept.pop_front();
    }
    tally.kept.push_back({.sequence = ++last_sequence_,
                          .at = Instant(std::chrono::steady_clock::now().time_since_epoch()),
                          .time = std::chrono::system_clock::now(),
                          .kind = kind,
                          .subject = subject,
                          .message = message});
}

EventHistory::Tally& EventHistory::tally_of(const events::Kind& kind) {
    const auto known = std::ranges::find(tallies_, kind.name, &Tally::kind);
    return known != tallies_.end() ? *known : tallies_.emplace_back(Tally{.kind = kind.name});
}

}  // namespace twinpath::host
