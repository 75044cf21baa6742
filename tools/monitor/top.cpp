#include "tools/monitor/top.hpp"

#include <fmt/core.h>

#include <numeric>

#include "tools/monitor/json_view.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::monitor {
namespace {

constexpr size_t kEventsKept = 100;
constexpr size_t kEventsInReport = 10;

// One object of the status, and the same one an interval earlier.
struct Change {
    // A counter that has fallen has started again, as after a new login.
    double growth(const std::string& name) const {
        const double value = now.value(name, 0.0);
        const double earlier = before.value(name, 0.0);
        return value >= earlier ? value - earlier : value;
    }

    std::vector<Change> children(const std::string& list, const std::string& key) const {
        static const Json kNew = Json::object();
        std::map<std::string, const Json*> earlier;
        if (before.contains(list)) {
            for (const Json& child : before[list]) {
                earlier[field(child, key)] = &child;
            }
        }
        std::vector<Change> changes;
        for (const Json& child : now.at(list)) {
            const auto found = earlier.find(field(child, key));
            changes.push_back({child, found == earlier.end() ? kNew : *found->second});
        }
        return changes;
    }

    LatencyBuckets latencies() const {
        LatencyBuckets buckets = buckets_of(now);
        for (const auto& [limit, count] : buckets_of(before)) {
            buckets[limit] = std::max(buckets[limit] - count, 0.0);
        }
        return buckets;
    }

    const Json& now;
    const Json& before;
};

// "950", "12.3k"
std::string brief_number(double number) {
    if (number < 9999.5) {
        return fmt::format("{:.0f}", number);
    }
    return number < 999500 ? fmt::format("{:.3g}k", number / 1e3)
                           : fmt::format("{:.3g}M", number / 1e6);
}

// The limit of the bucket in which it falls.
std::string percentile(const LatencyBuckets& buckets, double fraction) {
    const auto add = [](double sum, const auto& bucket) { return sum + bucket.second; };
    const double total = std::accumulate(buckets.begin(), buckets.end(), 0.0, add);
    double seen = 0;
    for (const auto& [limit, count] : buckets) {
        seen += count;
        if (count > 0 && seen >= fraction * total) {
            return limit < 1000 ? fmt::format("{}us", limit)
                                : format_duration(std::chrono::microseconds(limit));
        }
    }
    return "-";
}

Tone tone_of_state(const std::string& state) {
    if (state == "failed" || state == "queueing") {
        return Tone::bad;
    }
    if (state == "degraded" || state == "suspect" || state == "connecting") {
        return Tone::warning;
    }
    return state == "standby" || state == "disabled" ? Tone::faint : Tone::plain;
}

class TopTable {
public:
    TopTable(Row headings, double seconds) : seconds_(seconds) {
        add(std::move(headings), Tone::heading);
    }

    void add(Row row, Tone tone = Tone::plain) {
        rows_.push_back(std::move(row));
        tones_.push_back(tone);
    }

    // Across the table, under the latest row.
    void add_note(const std::string& text, Tone tone) {
        notes_.emplace(rows_.size() - 1, Line{text, tone});
    }

    // The growth of these counters in a second, over all parts.
    std::string rate(std::span<const Change> parts, std::initializer_list<const char*> names,
                     double unit = 1) const {
        double growth = 0;
        for (const Change& part : parts) {
            for (const char* name : names) {
                growth += part.growth(name);
            }
        }
        const double per_second = growth / unit / seconds_;
        return per_second > 0 && per_second < 9.95 ? fmt::format("{:.1f}", per_second)
                                                   : brief_number(per_second);
    }

    Lines lines() const {
        constexpr size_t kFirstFigure = 2;
        Lines lines;
        const std::vector<std::string> texts = aligned(rows_, kFirstFigure);
        for (size_t row = 0; row < texts.size(); ++row) {
            lines.push_back({texts[row], tones_[row]});
            if (const auto note = notes_.find(row); note != notes_.end()) {
                lines.push_back(note->second);
            }
        }
        return lines;
    }

private:
    double seconds_;
    std::vector<Row> rows_;
    std::vector<Tone> tones_;
    std::map<size_t, Line> notes_;  // by row
};

// A disk's row sums its paths, but has its own latencies and depth.
void add_io_row(TopTable& table, const std::string& name, const Change& owner,
                std::span<const Change> paths, const char* depth) {
    const LatencyBuckets latencies = owner.latencies();
    const std::string state = field(owner.now, "state");
    table.add({name, state, table.rate(paths, {"reads", "writes"}),
               table.rate(paths, {"read_bytes", "written_bytes"}, kMiB), percentile(latencies, 0.5),
               percentile(latencies, 0.99), percentile(latencies, 1), field(owner.now, depth),
               table.rate(paths, {"retransmitted_packets"}), table.rate(paths, {"credit_stalls"})},
              tone_of_state(state));
}

// So that the table fits 80 columns.
std::string without_default_port(std::string path_id) {
    const std::string port = fmt::format(":{}", srp::kDefaultServicePort);
    const size_t start = path_id.rfind(':');
    if (start != std::string::npos &&
        path_id.substr(start, path_id.find('+', start) - start) == port) {
        path_id.erase(start, port.size());
    }
    return path_id;
}

Lines initiator_tables(const Change& status, double seconds) {
    TopTable table(
        {"DISK, PATH", "STATE", "IOPS", "MiB/s", "P50", "P99", "MAX", "QD", "RETX", "STALL"},
        seconds);
    for (const Change& disk : status.children("disks", "wwid")) {
        constexpr size_t kWwidTail = 8;
        const std::string wwid = field(disk.now, "wwid");
        const std::vector<Change> paths = disk.children("paths", "id");
        const std::string name =
            fmt::format("LUN {} ..{}", field(disk.now, "lun"),
                        wwid.substr(wwid.size() - std::min(wwid.size(), kWwidTail)));
        add_io_row(table, name, disk, paths, "requests_in_flight");
        if (const std::string note = field(disk.now, "note"); !note.empty()) {
            table.add_note("  " + note, Tone::warning);
        }
        for (const Change& path : paths) {
            add_io_row(table, " " + without_default_port(field(path.now, "id")), path, {&path, 1},
                       "in_flight");
        }
    }
    return table.lines();
}

Lines target_tables(const Change& status, double seconds) {
    TopTable luns({"LUN", "STORE", "READ/s", "WRITE/s", "MiB/s", "FLUSH/s", "ERROR/s"}, seconds);
    for (const Change& lun : status.children("luns", "wwid")) {
        const std::span one(&lun, 1);
        luns.add({field(lun.now, "lun"), field(lun.now, "store"), luns.rate(one, {"reads"}),
                  luns.rate(one, {"writes"}), luns.rate(one, {"read_bytes", "written_bytes"}, kMiB),
                  luns.rate(one, {"flushes"}), luns.rate(one, {"errors"})});
    }
    TopTable channels({"CHANNEL FROM", "STATE", "PORT", "COMMAND/s", "DEPTH"}, seconds);
    for (const Change& channel : status.children("channels", "initiator_port_id")) {
        channels.add({field(channel.now, "peer"), field(channel.now, "state"),
                      field(channel.now, "port"), channels.rate({&channel, 1}, {"commands"}),
                      field(channel.now, "in_flight")});
    }
    return luns.lines() + Lines{{}} + channels.lines();
}

Lines fault_lines(const Json& status) {
    Lines lines;
    const auto add = [&](const Json& owner, const std::string& name) {
        if (owner.contains("faults") && !owner["faults"].empty()) {
            lines.push_back(
                {fmt::format("fault on {}: {}", name, field(owner, "faults")), Tone::warning});
        }
    };
    add(status, "the target");
    for (const Json& hca : status.at("hcas")) {
        add(hca, field(hca, "name"));
    }
    return lines;
}

}  // namespace

Result<void> Top::add_sample(const std::string& status_json, Duration at) {
    const auto tables_for = [&](const Json& now) {
        const Json before = last_status_.empty() ? now : Json::parse(last_status_);
        const double seconds = in_seconds(std::max<Duration>(at - last_at_, 1ms));
        const auto tables = now.at("role") == "target" ? target_tables : initiator_tables;
        return tables({now, before}, seconds) + fault_lines(now);
    };
    TWINPATH_ASSIGN(tables_, render(status_json, tables_for));
    last_status_ = status_json;
    last_at_ = at;
    return {};
}

void Top::add_events(const std::vector<EventLine>& events) {
    for (const EventLine& event : events) {
        // On a busy machine paths are often suspect for a moment, which would crowd out the rest.
        if (event.level != "debug") {
            events_.push_back(event.as_line(false));
        }
        if (events_.size() > kEventsKept) {
            events_.pop_front();
        }
    }
}

Lines Top::take_events() {
    const Lines latest(
        events_.end() - static_cast<ptrdiff_t>(std::min(events_.size(), kEventsInReport)),
        events_.end());
    events_.clear();
    return latest;
}

Lines Top::frame(size_t rows, const std::string& problem) const {
    const Line title = problem.empty() ? Line{"twinpath top; q quits", Tone::faint}
                                       : Line{printable(problem), Tone::bad};
    Lines lines = Lines{title} + tables_;
    if (lines.size() > rows && rows > 1) {
        const size_t hidden = lines.size() - rows + 1;
        lines.resize(rows);
        lines.back() = {fmt::format("{} more lines; 'twinpath top --count 1' prints all", hidden),
                        Tone::faint};
        return lines;
    }
    lines = lines + Lines{{}, {"EVENTS", Tone::heading}};
    const size_t room = std::min(events_.size(), rows - std::min(rows, lines.size()));
    lines.insert(lines.end(), events_.end() - static_cast<ptrdiff_t>(room), events_.end());
    return lines;
}

}  // namespace twinpath::monitor
