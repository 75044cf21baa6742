#include <fmt/core.h>

#include "tools/lab/report/chart.hpp"
#include "tools/lab/report/report.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1c2430; --soft: #5b6675;
  --line: #e1e5ea; --good: #17753f; --bad: #c0262d; --fault: #dccdf5; }
@media (prefers-color-scheme: dark) {
  :root { --page: #12161c; --card: #1b212a; --ink: #e6eaf0; --soft: #9aa6b5; --line: #2f3845;
    --good: #55c887; --bad: #ff7b80; --fault: #54408a; } }
body { max-width: 1080px; margin: 0 auto; padding: 20px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 24px; }
h1 span { margin-left: 8px; padding: 2px 10px; border: 2px solid; border-radius: 14px; font-size: 15px;
  vertical-align: 3px; }
h2 { margin: 0 0 6px; font-size: 15px; }
p { margin: 4px 0; color: var(--soft); }
section, .figures div { margin-top: 12px; padding: 10px 16px; background: var(--card);
  border: 1px solid var(--line); border-radius: 8px; overflow-x: auto; }
.figures { display: flex; flex-wrap: wrap; gap: 0 12px; color: var(--soft); }
.figures div { flex: 1 0 100px; }
.figures b { display: block; color: var(--ink); font-size: 20px; }
table { width: 100%; min-width: 560px; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 16px 3px 0; text-align: left; vertical-align: top; }
th { color: var(--soft); font-weight: normal; white-space: nowrap; }
tr + tr { border-top: 1px solid var(--line); }
.long { max-height: 520px; overflow-y: auto; }
.times :is(th, td):not(:nth-child(2)) { text-align: right; white-space: nowrap; }
.good { color: var(--good); font-weight: 600; white-space: nowrap; }
.bad, .figures .bad b { color: var(--bad); font-weight: 600; white-space: nowrap; }
svg { display: block; min-width: 760px; margin-top: -10px; }
text { fill: var(--soft); font-size: 12px; pointer-events: none; }
.heading { fill: var(--ink); font-size: 13px; font-weight: 600; }
.label { fill: var(--ink); } .state { fill: #10151c; }
.end { text-anchor: end; } .middle { text-anchor: middle; }
.grid { stroke: var(--line); } .tick { stroke: var(--soft); }
.fault { fill: var(--fault); stroke: #8a63d2; } .shade { fill: var(--fault); opacity: .3; }
.active, .healthy { fill: #8fd6a9; } .standby { fill: #b5d4f2; }
.suspect, .degraded { fill: #f8d775; } .queueing, .connecting { fill: #f7a860; }
.failed { fill: #f2817f; } .removed, .disabled { fill: #b7bec8; }
.path0 { fill: #2f6fc4; } .path1 { fill: #f0a030; } .path2 { fill: #21a089; }
.path3 { fill: #c765a8; } .path4 { fill: #6cc0ea; } .path5 { fill: #8d7a4e; }
.longest { fill: #8093ad; opacity: .35; } .mean { fill: #8093ad; } .error { fill: var(--bad); }
)";

std::string table_row(std::string_view tag, std::initializer_list<std::string> cells) {
    std::string row = "<tr>";
    for (const std::string& cell : cells) {
        row += fmt::format("<{0}>{1}</{0}>", tag, escape_markup(cell));
    }
    return row + "</tr>\n";
}

std::string html_figures(const Recording& recording) {
    const auto figure = [](std::string_view label, const std::string& value, bool is_bad = false) {
        return fmt::format("<div{}><b>{}</b>{}</div>", is_bad ? R"( class="bad")" : "", value,
                           label);
    };
    uint64_t bytes = 0;
    for (const PathRecord& path : recording.paths) {
        bytes += path.bytes;
    }
    const RequestTotals& requests = recording.requests;
    return R"(<div class="figures">)" + figure("run time", format_duration(recording.length)) +
           figure("faults", std::to_string(recording.faults_injected)) +
           figure("requests", std::to_string(requests.count)) +
           figure("transferred", format_size(bytes)) +
           figure("I/O errors", std::to_string(requests.errors), requests.errors > 0) +
           figure("longest request", format_duration(requests.longest)) + "</div>\n";
}

std::string html_faults(const Recording& recording) {
    if (recording.faults.empty()) {
        return {};
    }
    std::string html =
        R"(<section><h2>Faults</h2><div class="long"><table class="times">)" +
        table_row("th", {"At", "Fault", "Lasted", "Detect", "Fence", "Recover", "Longest request"});
    for (const FaultRecord& fault : recording.faults) {
        const Duration end = std::min(fault.end.value_or(recording.length), recording.length);
        html += table_row("td", {fmt::format("{:.2f}s", in_seconds(fault.start)), fault.text,
                                 end == fault.start ? "-" : format_duration(end - fault.start),
                                 format_time(fault.detect), format_time(fault.fence),
                                 format_time(fault.recover), format_longest_request(fault)});
    }
    html += "</table></div>";
    if (recording.faults_injected > recording.faults.size()) {
        html += fmt::format("<p>Only the first {} are recorded.</p>", recording.faults.size());
    }
    return html +
           "<p>Detect: until a path was declared failed. Fence: from then until no write was in "
           "doubt. Recover: from the fault's end until its paths were up.</p></section>\n";
}

std::string html_outcomes(const Report& report) {
    if (report.outcomes.empty()) {
        return {};
    }
    std::string html = "<section><h2>Expectations</h2><table>" +
                       table_row("th", {"Result", "Line", "Expected", "Seen"});
    for (const Outcome& outcome : report.outcomes) {
        constexpr std::array kStyles{"good", "bad", ""};
        html +=
            fmt::format("<tr><td class=\"{}\">{}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n",
                        kStyles.at(static_cast<size_t>(outcome.status)), name_of(outcome.status),
                        outcome.line != 0 ? std::to_string(outcome.line) : "",
                        escape_markup(outcome.name), escape_markup(outcome.detail));
    }
    return html + "</table></section>\n";
}

std::string html_setup(const Report& report) {
    const auto row = [](std::string_view name, const std::string& value) {
        return value.empty() ? std::string()
                             : fmt::format("<tr><th>{}</th><td>{}</td></tr>\n", escape_markup(name),
                                           escape_markup(value));
    };
    std::string html = "<section><h2>Setup</h2><table>" + row("Command", report.command) +
                       row("Started", report.start_time()) +
                       row("Seed", std::to_string(report.seed)) + row("Fence", report.fence) +
                       row("Policy", report.policy) + row("Disk", report.wwid);
    for (size_t index = 0; index < report.recording.paths.size(); ++index) {
        const PathRecord& path = report.recording.paths[index];
        html += row(fmt::format("Path #{}", index),
                    fmt::format("{} carried {}; failures: {}", path.id, format_size(path.bytes),
                                path.failures));
    }
    return html +
           row("Samples", "one for every " + format_duration(report.recording.interval) +
                              ", with the worst state seen in it") +
           "</table></section>\n";
}

}  // namespace

std::string as_html(const Report& report) {
    const std::string name = escape_markup(report.name());
    const std::string_view verdict = report.passed() ? "passed" : "failed";
    std::string html = fmt::format(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
        "<title>Twinpath: {0} {1}</title>\n<style>{2}</style></head><body>\n"
        "<h1>{0} <span class=\"{3}\">{1}</span></h1>\n<p>{4}</p>\n",
        name, verdict, kStyle, report.passed() ? "good" : "bad", escape_markup(report.title));
    for (const std::string& note : report.notes) {
        html += fmt::format("<p><b>{}</b></p>\n", escape_markup(note));
    }
    html += html_figures(report.recording);
    // What went wrong comes first.
    const std::string outcomes = html_outcomes(report);
    html += report.passed() ? "" : outcomes;
    if (!report.recording.samples.empty()) {
        html += "<section>" + draw_chart(report.recording) + "</section>\n";
    }
    html += html_faults(report.recording);
    html += report.passed() ? outcomes : "";
    return html + html_setup(report) + "</body></html>\n";
}

}  // namespace twinpath::lab
