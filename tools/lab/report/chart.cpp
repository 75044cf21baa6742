#include "tools/lab/report/chart.hpp"

#include <fmt/core.h>

#include <cmath>

#include "tools/lab/report/report.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

constexpr double kWidth = 1040;
constexpr double kLeft = 72;
constexpr double kRight = kWidth - 16;
constexpr double kRowHeight = 18;
constexpr double kRowPitch = 22;
constexpr double kHeadingHeight = 32;
constexpr double kThroughputHeight = 130;
constexpr double kLatencyHeight = 110;
constexpr double kLetterWidth = 7;
constexpr size_t kPathColours = 6;
constexpr size_t kMaxUnlabelledRows = 2;
// With more, their names and shadows would hide the rest.
constexpr size_t kMaxLabelledFaults = 12;

// The least of 1, 2 and 5 times a power of ten that is at least `value`.
double round_step(double value) {
    const double power = std::pow(10, std::floor(std::log10(value)));
    for (const double factor : {1, 2, 5}) {
        if (factor * power >= value) {
            return factor * power;
        }
    }
    return 10 * power;
}

// The same for a time in seconds, but whole minutes and hours where those are shorter to write.
std::pair<double, std::string_view> time_unit_for(double length) {
    if (length > 3 * 3600) {
        return {3600, "h"};
    }
    return length > 5 * 60 ? std::pair{60.0, "min"} : std::pair{1.0, "s"};
}

double text_width(std::string_view text) {
    return static_cast<double>(text.size()) * kLetterWidth;
}

class Chart {
public:
    explicit Chart(const Recording& recording)
        : recording_(recording), length_(std::max(recording.length, recording.interval)) {}

    std::string draw() {
        draw_faults();
        draw_states();
        const double plots_top = y_ + kHeadingHeight;
        draw_throughput();
        draw_latency();
        const double bottom = y_;
        draw_time_axis();
        return fmt::format(
            R"(<svg viewBox="0 0 {} {}" role="img" aria-label="Faults, path states, throughput )"
            R"(and latency over time">{}{}</svg>)",
            kWidth, y_, shading(plots_top, bottom), svg_);
    }

private:
    struct Key {
        std::string style;
        std::string label;
    };

    double x_of(Duration time) const {
        return kLeft + (kRight - kLeft) * std::min(in_seconds(time) / in_seconds(length_), 1.0);
    }
    Duration start_of(size_t sample) const {
        return recording_.interval * static_cast<int64_t>(sample);
    }
    std::pair<double, double> span_of(const FaultRecord& fault) const {
        const double left = x_of(fault.start);
        return {left, std::max(x_of(fault.end.value_or(length_)), left + 2)};
    }

    std::string name_of_path(size_t index) const {
        const PathRecord& path = recording_.paths[index];
        const bool shares_hca =
            std::ranges::count(recording_.paths, path.hca, &PathRecord::hca) > 1;
        return shares_hca ? fmt::format("{} #{}", path.hca, index) : path.hca;
    }

    void text(double x, double y, std::string_view style, std::string_view words) {
        svg_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" class="{}">{}</text>)", x, y, style,
                            escape_markup(words));
    }

    void bar(double left, double right, double top, std::string_view style, std::string_view tip) {
        svg_ += fmt::format(
            R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{}" class="{}"><title>{}</title></rect>)",
            left, top, right - left, kRowHeight, style, escape_markup(tip));
    }

    void rule(double y, std::string_view label) {
        svg_ += fmt::format(R"(<path d="M{} {:.1f}H{}" class="grid"/>)", kLeft, y, kRight);
        text(kLeft - 8, y + 4, "end", label);
    }

    void heading(std::string_view title, const std::vector<Key>& keys) {
        y_ += kHeadingHeight;
        text(kLeft, y_ - 10, "heading", title);
        double x = kRight;
        for (auto key = keys.rbegin(); key != keys.rend() && x > kWidth / 3; ++key) {
            x -= text_width(key->label);
            text(x, y_ - 10, "", key->label);
            svg_ += fmt::format(
                R"(<rect x="{:.1f}" y="{:.1f}" width="10" height="10" rx="2" class="{}"/>)", x - 14,
                y_ - 19, key->style);
            x -= 26;
        }
    }

    // Each goes in the first row with room for it and its name.
    void draw_faults() {
        const bool has_labels = recording_.faults.size() <= kMaxLabelledFaults;
        heading(has_labels ? "Faults" : "Faults (point at one for its name)", {});
        std::vector<double> row_ends{0};
        for (const FaultRecord& fault : recording_.faults) {
            const auto [left, right] = span_of(fault);
            const double width = has_labels ? text_width(fault.text) + 8 : 0;
            double label_left = left;
            if (width > right - left) {
                label_left = right + width <= kWidth ? right : left - width;
            }
            const double from = std::min(left, label_left);
            auto row = std::ranges::find_if(row_ends, [from](double end) { return end <= from; });
            if (row == row_ends.end()) {
                row = has_labels || row_ends.size() < kMaxUnlabelledRows
                          ? row_ends.insert(row, 0)
                          : std::ranges::min_element(row_ends);
            }
            *row = std::max({*row, right, label_left + width});
            const double top = y_ + static_cast<double>(row - row_ends.begin()) * kRowPitch;
            bar(left, right, top, "fault",
                fmt::format("{}, at {:.2f}s", fault.text, in_seconds(fault.start)));
            if (has_labels) {
                text(label_left + 4, top + 13, "label", fault.text);
            }
        }
        y_ += static_cast<double>(row_ends.size()) * kRowPitch;
    }

    void draw_states() {
        heading("States", {{"active", "active"},
                           {"standby", "standby"},
                           {"suspect", "suspect, degraded"},
                           {"queueing", "queueing"},
                           {"failed", "failed"},
                           {"removed", "removed"}});
        for (size_t path = 0; path < recording_.paths.size(); ++path) {
            draw_state_row(name_of_path(path), [path](const Sample& sample) {
                return name_of(path < sample.paths.size() ? sample.paths[path].condition
                                                          : PathCondition::removed);
            });
        }
        if (recording_.has_disk) {
            draw_state_row("disk", [](const Sample& sample) { return name_of(sample.disk); });
        }
    }

    void draw_state_row(std::string_view label,
                        const std::function<std::string_view(const Sample&)>& state_in) {
        const std::vector<Sample>& samples = recording_.samples;
        text(kLeft - 8, y_ + 13, "end", label);
        for (size_t first = 0, next = 0; first < samples.size(); first = next) {
            const std::string_view state = state_in(samples[first]);
            while (next < samples.size() && state_in(samples[next]) == state) {
                ++next;
            }
            const double left = x_of(start_of(first));
            const double right = x_of(start_of(next));
            bar(left, right, y_, state,
                fmt::format("{} {}, from {:.2f}s", label, state, in_seconds(start_of(first))));
            if (right - left > text_width(state) + 12) {
                text(left + 5, y_ + 13, "state", state);
            }
        }
        y_ += kRowPitch;
    }

    // Two points for each sample, so that a gap shows with its true width.
    std::vector<std::string> steps(const std::function<double(size_t)>& y_of) const {
        std::vector<std::string> points;
        for (size_t index = 0; index < recording_.samples.size(); ++index) {
            const double y = y_of(index);
            points.push_back(fmt::format("{:.1f},{:.1f} ", x_of(start_of(index)), y));
            points.push_back(fmt::format("{:.1f},{:.1f} ", x_of(start_of(index + 1)), y));
        }
        return points;
    }

    void area(const std::function<double(size_t)>& y_of, double bottom, std::string_view style) {
        svg_ += fmt::format(R"(<polygon class="{}" points="{},{:.1f} )", style, kLeft, bottom);
        for (const std::string& point : steps(y_of)) {
            svg_ += point;
        }
        svg_ += fmt::format(R"({},{:.1f}"/>)", kRight, bottom);
    }

    // In MiB/s, of the first `paths` paths together.
    double rate(size_t sample, size_t paths) const {
        const std::vector<Sample::Path>& all = recording_.samples[sample].paths;
        uint64_t bytes = 0;
        for (size_t path = 0; path < std::min(paths, all.size()); ++path) {
            bytes += all[path].bytes;
        }
        return static_cast<double>(bytes) / kMiB / in_seconds(recording_.interval);
    }

    void draw_throughput() {
        const size_t paths = recording_.paths.size();
        std::vector<Key> keys;
        keys.reserve(paths);
        for (size_t path = 0; path < paths; ++path) {
            keys.push_back({fmt::format("path{}", path % kPathColours), name_of_path(path)});
        }
        heading("Throughput in MiB/s, stacked", keys);
        double peak = 0.01;
        for (size_t sample = 0; sample < recording_.samples.size(); ++sample) {
            peak = std::max(peak, rate(sample, paths));
        }
        const double step = round_step(peak / 4);
        const int lines = static_cast<int>(std::ceil(peak / step));
        const double bottom = y_ += kThroughputHeight;
        const auto y_of = [&](double value) {
            return bottom - kThroughputHeight * value / (step * lines);
        };
        for (int line = 0; line <= lines; ++line) {
            rule(y_of(line * step), fmt::format("{:g}", line * step));
        }
        for (size_t stacked = paths; stacked > 0; --stacked) {
            area([&](size_t sample) { return y_of(rate(sample, stacked)); }, bottom,
                 keys[stacked - 1].style);
        }
    }

    void draw_latency() {
        y_ += 6;
        heading("Latency of the requests that completed",
                {{"longest", "longest"}, {"mean", "mean"}, {"error", "I/O errors"}});
        const auto decade_of = [](Duration time) {
            return std::log10(in_seconds(std::max<Duration>(time, 1us)));
        };
        Duration least = 1ms;
        for (const Sample& sample : recording_.samples) {
            least = sample.requests.count > 0 ? std::min(least, sample.requests.mean()) : least;
        }
        const int lowest = static_cast<int>(std::floor(decade_of(least) - 0.1));
        const int highest = std::max(
            static_cast<int>(std::ceil(decade_of(recording_.requests.longest))), lowest + 2);
        const double bottom = y_ += kLatencyHeight;
        const auto y_of = [&](double decade) {
            return bottom - kLatencyHeight * std::max(decade - lowest, 0.0) / (highest - lowest);
        };
        for (int decade = lowest; decade <= highest; ++decade) {
            rule(y_of(decade), format_duration(Duration(std::llround(std::pow(10, decade + 9)))));
        }
        const auto requests = [this](size_t sample) { return recording_.samples[sample].requests; };
        area([&](size_t sample) { return y_of(decade_of(requests(sample).longest)); }, bottom,
             "longest");
        area([&](size_t sample) { return y_of(decade_of(requests(sample).mean())); }, bottom,
             "mean");
        for (size_t sample = 0; sample < recording_.samples.size(); ++sample) {
            if (const uint64_t errors = requests(sample).errors) {
                const double left = x_of(start_of(sample));
                bar(left, std::max(x_of(start_of(sample + 1)), left + 2), bottom - kLatencyHeight,
                    "error", fmt::format("{} I/O errors", errors));
            }
        }
    }

    void draw_time_axis() {
        const auto [unit, unit_name] = time_unit_for(in_seconds(length_));
        const double step = round_step(in_seconds(length_) / unit / 12);
        for (int tick = 0; tick * step * unit <= in_seconds(length_); ++tick) {
            const double x = x_of(Duration(std::llround(tick * step * unit * 1e9)));
            svg_ += fmt::format(R"(<path d="M{:.1f} {:.1f}v5" class="tick"/>)", x, y_);
            text(x, y_ + 18, "middle", fmt::format("{:g} {}", tick * step, unit_name));
        }
        y_ += 26;
    }

    std::string shading(double top, double bottom) const {
        if (recording_.faults.size() > kMaxLabelledFaults) {
            return {};
        }
        std::string shades;
        for (const FaultRecord& fault : recording_.faults) {
            const auto [left, right] = span_of(fault);
            shades += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>)",
                                  left, top, right - left, bottom - top);
        }
        return R"(<g class="shade">)" + shades + "</g>";
    }

    const Recording& recording_;
    Duration length_;
    std::string svg_;
    double y_ = 0;  // how far down the drawing has come
};

}  // namespace

std::string draw_chart(const Recording& recording) {
    return Chart(recording).draw();
}

}  // namespace twinpath::lab
