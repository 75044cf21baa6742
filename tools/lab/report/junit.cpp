#include <fmt/core.h>

#include <algorithm>

#include "tools/lab/report/report.hpp"

namespace twinpath::lab {
namespace {

std::string junit_case(const Report& report, const Outcome& outcome) {
    const std::string line = outcome.line != 0 ? fmt::format("line {}: ", outcome.line) : "";
    const std::string detail = escape_markup(outcome.detail);
    std::string body = fmt::format("<system-out>{}</system-out>", detail);
    if (outcome.status == Outcome::Status::failed) {
        body = fmt::format(R"(<failure message="{0}">{0}</failure>)", detail);
    } else if (outcome.status == Outcome::Status::not_reached) {
        body = R"(<skipped message="not reached"/>)";
    }
    return fmt::format("    <testcase classname=\"{}\" name=\"{}{}\">{}</testcase>\n",
                       escape_markup(report.name()), line, escape_markup(outcome.name), body);
}

}  // namespace

std::string as_junit(const Report& report) {
    std::string text = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
    text += fmt::format(
        "  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\" "
        "time=\"{:.3f}\" timestamp=\"{}\">\n",
        escape_markup(report.name()), report.outcomes.size(), report.failures(),
        std::ranges::count(report.outcomes, Outcome::Status::not_reached, &Outcome::status),
        in_seconds(report.recording.length), report.start_time());
    text += fmt::format(
        "    <properties><property name=\"seed\" value=\"{}\"/><property name=\"fence\" "
        "value=\"{}\"/></properties>\n",
        report.seed, escape_markup(report.fence));
    for (const Outcome& outcome : report.outcomes) {
        text += junit_case(report, outcome);
    }
    text += "    <system-out>";
    for (const std::string& note : report.notes) {
        text += escape_markup(note) + "\n";
    }
    return text + "</system-out>\n  </testsuite>\n</testsuites>\n";
}

}  // namespace twinpath::lab
