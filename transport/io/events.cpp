#include "transport/io/events.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <mutex>

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::events {
namespace {

constexpr size_t kLongestMessage = 512;

struct KindInfo {
    std::string_view name;
    log::Level level;
};

// In the order of the enumerators.
constexpr std::array<KindInfo, kKinds> kKindInfo{{
    {"path_up", log::Level::info},
    {"path_suspect", log::Level::debug},
    {"path_answers", log::Level::debug},
    {"path_failed", log::Level::warning},
    {"path_disabled", log::Level::debug},
    {"path_held_out", log::Level::warning},
    {"command_timeout", log::Level::warning},
    {"disk_added", log::Level::debug},
    {"disk_no_path", log::Level::warning},
    {"disk_has_path", log::Level::info},
    {"fence_started", log::Level::info},
    {"fence_finished", log::Level::info},
    {"lun_reset", log::Level::warning},
    {"cache_lost", log::Level::error},
    {"key_lost", log::Level::error},
    {"login", log::Level::info},
    {"login_rejected", log::Level::info},
    {"channel_closed", log::Level::info},
    {"store_failed", log::Level::error},
    {"admin", log::Level::info},
}};

struct History {
    std::mutex mutex;
    uint64_t last_sequence = 0;
    std::array<std::deque<Event>, kKinds> kept;
    std::array<uint64_t, kKinds> counts{};
};

History& history() {
    static History instance;
    return instance;
}

}  // namespace

std::string_view name_of(Kind kind) {
    return kKindInfo.at(to_underlying(kind)).name;
}

std::string_view level_of(Kind kind) {
    return log::name_of(kKindInfo.at(to_underlying(kind)).level);
}

void record(Kind kind, Subject subject, std::string_view message) {
    const size_t index = to_underlying(kind);
    std::string text = printable(message.substr(0, kLongestMessage));
    log::write(kKindInfo.at(index).level, text);

    History& all = history();
    const std::lock_guard lock(all.mutex);
    ++all.counts.at(index);
    std::deque<Event>& kept = all.kept.at(index);
    if (kept.size() == kKeptOfEachKind) {
        kept.pop_front();
    }
    kept.push_back({.sequence = ++all.last_sequence,
                    .at = Instant(std::chrono::steady_clock::now().time_since_epoch()),
                    .time = std::chrono::system_clock::now(),
                    .kind = kind,
                    .subject = std::move(subject),
                    .message = std::move(text)});
}

std::vector<Event> since(uint64_t sequence) {
    std::vector<Event> found;
    History& all = history();
    const std::lock_guard lock(all.mutex);
    for (const std::deque<Event>& kept : all.kept) {
        const auto first = std::ranges::upper_bound(kept, sequence, {}, &Event::sequence);
        found.insert(found.end(), first, kept.end());
    }
    std::ranges::sort(found, {}, &Event::sequence);
    return found;
}

uint64_t count(Kind kind) {
    History& all = history();
    const std::lock_guard lock(all.mutex);
    return all.counts.at(to_underlying(kind));
}

}  // namespace twinpath::events
