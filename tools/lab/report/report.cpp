#include "tools/lab/report/report.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <ctime>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/files.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::lab {
namespace {

constexpr mode_t kReportMode = 0666;

Error unwritable_report(int cause, std::string_view path) {
    return system_error(cause, "cannot write the report " + quoted_text(path),
                        "check that its directory exists, is writable and has room");
}

}  // namespace

size_t Report::failures() const {
    return std::ranges::count(outcomes, Outcome::Status::failed, &Outcome::status);
}

std::string Report::start_time() const {
    const std::time_t seconds = std::chrono::system_clock::to_time_t(started_at);
    std::tm parts{};
    std::array<char, 32> text{};
    std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&seconds, &parts));
    return text.data();
}

void Report::add_command(std::string_view text, std::optional<int> status) {
    command = printable(text);
    outcomes.push_back({"the command succeeds", 0,
                        status == 0 ? Outcome::Status::passed : Outcome::Status::failed,
                        status ? fmt::format("exit status {}", *status) : "it has not ended"});
}

Result<ReportFile> ReportFile::prepare(std::string_view path) {
    constexpr auto kFormats = std::to_array<std::pair<std::string_view, Format>>(
        {{".html", as_html}, {".htm", as_html}, {".json", as_json}, {".xml", as_junit}});
    const auto* format = std::ranges::find_if(
        kFormats, [&](const auto& known) { return lower_case(path).ends_with(known.first); });
    if (format == kFormats.end()) {
        return Error{
            Errc::invalid_argument,
            quoted_text(path) + " names no format; end it in .html, .json or .xml (JUnit)"};
    }
    const std::string name(path);
    struct stat status{};
    const bool exists = lstat(name.c_str(), &status) == 0;
    if (const auto start = exists && !is_stream(name) ? read_file(name, kKiB, "") : std::string();
        start && start->find('\0') != std::string::npos) {
        return Error{Errc::invalid_argument,
                     quoted_text(path) + " exists and is no report; remove it, or name another"};
    }
    if (!FileDescriptor(
            open(name.c_str(), O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, kReportMode))) {
        return unwritable_report(errno, path);
    }
    if (!exists) {
        unlink(name.c_str());
    }
    return ReportFile(name, format->second);
}

bool ReportFile::is_stream(const std::string& path) {
    struct stat status{};
    return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

bool ReportFile::holds(const Report& report) const {
    const std::string text = format_(report);
    const Result<std::string> stored = read_file(path_, text.size(), "cannot read the report");
    return stored && *stored == text;
}

Result<void> ReportFile::write(const Report& report) const {
    const std::string text = format_(report);
    const FileDescriptor file(
        open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, kReportMode));
    if (!file || !write_all(file.get(), text_bytes(text))) {
        return unwritable_report(errno, path_);
    }
    return {};
}

Result<void> publish(const Report& report, std::span<const ReportFile> files, std::FILE* output) {
    log::flush();
    std::fputs(as_summary(report).c_str(), output);
    for (const ReportFile& file : files) {
        TWINPATH_TRY(file.write(report));
    }
    return {};
}

std::string escape_markup(std::string_view text) {
    constexpr std::string_view kSpecial = "&<>\"'";
    std::string escaped;
    for (const char character : printable(text)) {
        if (kSpecial.find(character) != std::string_view::npos) {
            escaped += fmt::format("&#{};", static_cast<int>(character));
        } else {
            escaped += character;
        }
    }
    // These two are UTF-8, but not XML.
    for (const std::string_view banned : {"\xef\xbf\xbe", "\xef\xbf\xbf"}) {
        for (size_t at = 0; (at = escaped.find(banned, at)) != std::string::npos;) {
            escaped.replace(at, banned.size(), "?");
        }
    }
    return escaped;
}

std::string format_longest_request(const FaultRecord& fault) {
    return fault.has_met_io() ? format_duration(fault.longest_request) : "met no I/O";
}

std::string format_time(std::optional<Duration> time) {
    return time ? format_duration(*time) : "-";
}

}  // namespace twinpath::lab
