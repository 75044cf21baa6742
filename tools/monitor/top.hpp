#pragma once

#include <deque>

#include "tools/monitor/event_text.hpp"
#include "transport/io/time.hpp"

namespace twinpath::monitor {

// Rates and percentiles, from the difference between the last two answers to "status".
class Top {
public:
    // `at` is on any steady clock.
    Result<void> add_sample(const std::string& status_json, Duration at);
    void add_events(const std::vector<EventLine>& events);

    const Lines& tables() const { return tables_; }
    // The latest of those that have not been taken.
    Lines take_events();
    // A title, the tables, and as many events as fit. `problem` says why the figures are old.
    Lines frame(size_t rows, const std::string& problem) const;

private:
    std::string last_status_;
    Duration last_at_{};
    Lines tables_;
    std::deque<Line> events_;
};

}  // namespace twinpath::monitor
