#include "tools/monitor/event_text.hpp"

#include <fmt/core.h>

#include <ctime>

#include "tools/monitor/json_view.hpp"

namespace twinpath::monitor {
namespace {

std::string local_time(const std::string& timestamp, bool with_date) {
    std::tm parts{};
    const char* fraction = strptime(timestamp.c_str(), "%Y-%m-%dT%T", &parts);
    if (fraction == nullptr) {
        return timestamp;
    }
    const std::time_t seconds = timegm(&parts);
    localtime_r(&seconds, &parts);
    std::array<char, 32> text{};
    std::strftime(text.data(), text.size(), with_date ? "%F %T" : "%T", &parts);
    return text.data() + std::string(fraction).substr(0, std::string_view(".123").size());
}

Tone tone_of_level(const std::string& level) {
    if (level == "error") {
        return Tone::bad;
    }
    if (level == "warning") {
        return Tone::warning;
    }
    return level == "debug" ? Tone::faint : Tone::plain;
}

}  // namespace

Line EventLine::as_line(bool with_date) const {
    const std::string when = local_time(time, with_date);
    return {with_date ? fmt::format("{}  {:<15}  {}", when, kind, message) : when + "  " + message,
            tone_of_level(level)};
}

Result<std::vector<EventLine>> parse_events(std::string_view json_lines) {
    std::vector<EventLine> events;
    while (!json_lines.empty()) {
        const std::string_view line = json_lines.substr(0, json_lines.find('\n'));
        TWINPATH_ASSIGN(events.emplace_back(), render(line, [line](const Json& event) {
                            return EventLine{event.at("sequence").get<uint64_t>(),
                                             field(event, "time"),
                                             field(event, "kind"),
                                             field(event, "level"),
                                             field(event, "message"),
                                             std::string(line)};
                        }));
        json_lines.remove_prefix(std::min(line.size() + 1, json_lines.size()));
    }
    return events;
}

}  // namespace twinpath::monitor
