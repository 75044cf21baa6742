#include "tools/host/event_requests.hpp"

#include <fmt/core.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "transport/io/units.hpp"

namespace twinpath::host {
namespace {

// RFC 3339, in UTC.
std::string timestamp(std::chrono::system_clock::time_point time) {
    const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
    std::tm utc{};
    gmtime_r(&seconds, &utc);
    std::array<char, 32> text{};
    std::strftime(text.data(), text.size(), "%FT%T", &utc);
    return fmt::format("{}.{:06}Z", text.data(), time.time_since_epoch() % 1s / 1us);
}

std::string event_line(const Event& event) {
    const nlohmann::ordered_json fields{
        {"sequence", event.sequence},
        {"time", timestamp(event.time)},
        {"monotonic_seconds", in_seconds(event.at.time_since_epoch())},
        {"kind", event.kind.name},
        {"level", log::name_of(event.kind.level)},
        {"path", event.subject.path},
        {"disk", event.subject.disk},
        {"message", event.message}};
    return fields.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

}  // namespace

void send_events(const EventHistory& history, std::span<const std::string> words,
                 SlicedReplies& replies, const ControlServer::Reply& reply) {
    constexpr size_t kEventsPerSlice = 32;
    const std::string_view text = words.empty() ? std::string_view("0") : words.front();
    const std::optional<uint64_t> sequence = parse_digits<uint64_t>(text);
    if (!sequence) {
        return reply(
            Error{Errc::invalid_argument, "give the number of the last event that you have"});
    }
    // A number from the future was given by an earlier process on this socket.
    auto later = history.since(*sequence > history.last_sequence() ? 0 : *sequence);
    replies.send(
        [later = std::move(later), next = size_t{0}](std::string& lines) mutable {
            for (const size_t end = std::min(next + kEventsPerSlice, later.size()); next < end;
                 ++next) {
                lines += event_line(later[next]);
            }
            return next < later.size();
        },
        reply);
}

Result<std::string> recorded_reply(events::Sink& events, const Words& request,
                                   const Result<void>& result) {
    TWINPATH_TRY(result);
    std::string message = "carried out:";
    for (const std::string& word : request) {
        message += " " + word;
    }
    events.record(events::kAdmin, {}, message);
    return std::string();
}

}  // namespace twinpath::host
