#pragma once

#include "tools/lab/player.hpp"

namespace twinpath::lab {

// All that is known of a finished run. Its texts have been through printable().
struct Report {
    size_t failures() const;
    bool passed() const { return failures() == 0; }
    // The scenario's, or a stand-in.
    std::string name() const { return scenario.empty() ? "run" : scenario; }
    // "2026-01-31T12:00:00Z"
    std::string start_time() const;
    // Names the command, and expects it to have succeeded.
    void add_command(std::string_view text, std::optional<int> status);

    std::string scenario;
    std::string title;
    std::string command;
    uint64_t seed = 0;
    std::chrono::system_clock::time_point started_at;
    std::string wwid;
    std::string fence;
    std::string policy;
    std::vector<std::string> notes;  // such as the verdict of `twinpath check`
    std::vector<Outcome> outcomes;
    Recording recording;
};

std::string as_summary(const Report& report);
std::string as_json(const Report& report);
std::string as_junit(const Report& report);
std::string as_html(const Report& report);

// The format follows from the name: .html, .json or .xml.
class ReportFile {
public:
    // Fails now if the file could not be written later, and leaves it as it is.
    static Result<ReportFile> prepare(std::string_view path);
    // Whether there is a pipe or a device of that name.
    static bool is_stream(const std::string& path);

    Result<void> write(const Report& report) const;
    bool holds(const Report& report) const;

private:
    using Format = std::string (*)(const Report&);

    ReportFile(std::string path, Format format) : path_(std::move(path)), format_(format) {}

    std::string path_;
    Format format_;
};

// Prints the summary after the log, and writes the files.
Result<void> publish(const Report& report, std::span<const ReportFile> files, std::FILE* output);

// For the formats.

std::string escape_markup(std::string_view text);
// What the workload saw of a fault.
std::string format_longest_request(const FaultRecord& fault);
// "-" where there was nothing to measure.
std::string format_time(std::optional<Duration> time);

}  // namespace twinpath::lab
