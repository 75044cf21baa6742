#pragma once

#include "tools/monitor/lines.hpp"
#include "transport/io/result.hpp"

namespace twinpath::monitor {

// One event, as a running process has told it.
struct EventLine {
    // In local time.
    Line as_line(bool with_date) const;

    uint64_t sequence = 0;
    std::string time;  // RFC 3339, in UTC
    std::string kind;
    std::string level;
    std::string message;
    std::string json;
};

Result<std::vector<EventLine>> parse_events(std::string_view json_lines);

}  // namespace twinpath::monitor
