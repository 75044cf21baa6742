#include <fmt/core.h>

#include "tools/lab/report/report.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

constexpr size_t kFaultsInSummary = 20;

std::string summary_of_faults(const Recording& recording) {
    const auto shown =
        std::span(recording.faults).first(std::min(recording.faults.size(), kFaultsInSummary));
    if (shown.empty()) {
        return {};
    }
    size_t width = 0;
    for (const FaultRecord& fault : shown) {
        width = std::max(width, fault.text.size());
    }
    const auto row = [width](const std::array<std::string, 6>& cells) {
        return fmt::format("  {:>7}  {:<{}}  {:>8}  {:>8}  {:>8}  {:>11}\n", cells[0], cells[1],
                           width, cells[2], cells[3], cells[4], cells[5]);
    };
    std::string text = "\n" + row({"at", "fault", "detect", "fence", "recover", "longest I/O"});
    for (const FaultRecord& fault : shown) {
        text += row({fmt::format("{:.2f}s", in_seconds(fault.start)), fault.text,
                     format_time(fault.detect), format_time(fault.fence),
                     format_time(fault.recover), format_longest_request(fault)});
    }
    if (recording.faults_injected > shown.size()) {
        text += fmt::format("  and {} more; --report lists them\n",
                            recording.faults_injected - shown.size());
    }
    return text;
}

}  // namespace

std::string as_summary(const Report& report) {
    const Recording& recording = report.recording;
    std::string text = summary_of_faults(recording);
    text += report.outcomes.empty() ? "" : "\n";
    for (const Outcome& outcome : report.outcomes) {
        constexpr std::array kMarks{"ok", "FAIL", "skip"};
        text += fmt::format("  {:<5} {}{} ({})\n", kMarks.at(static_cast<size_t>(outcome.status)),
                            outcome.line != 0 ? fmt::format("line {}: ", outcome.line) : "",
                            outcome.name,
                            outcome.detail.empty() ? name_of(outcome.status) : outcome.detail);
    }
    return text +
           fmt::format("\n{} {}: {} requests in {}, {} failed, the longest {}; {}seed {}\n",
                       report.name(), report.passed() ? "passed" : "FAILED",
                       recording.requests.count, format_duration(recording.length),
                       recording.requests.errors, format_duration(recording.requests.longest),
                       report.fence.empty() ? "" : "fence " + report.fence + ", ", report.seed);
}

}  // namespace twinpath::lab
