#include "tools/cli/report_guard.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tools/lab/report/report.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

// A name that will not do is the command's to refuse. A pipe keeps nothing, and takes one report.
std::vector<lab::ReportFile> lasting_reports(const std::vector<std::string>& paths) {
    std::vector<lab::ReportFile> files;
    for (const std::string& path : paths) {
        if (lab::ReportFile::is_stream(path)) {
            continue;
        }
        if (const Result<lab::ReportFile> file = lab::ReportFile::prepare(path)) {
            files.push_back(*file);
        }
    }
    return files;
}

lab::Report failure_report(std::string_view scenario, std::string name, std::string_view cause) {
    return {.scenario = printable(scenario),
            .started_at = std::chrono::system_clock::now(),
            .outcomes = {{std::move(name), 0, lab::Outcome::Status::failed, printable(cause)}}};
}

void write_failed_start(const lab::ReportFile& file, std::string_view scenario,
                        std::string_view cause) {
    const Result<void> written = file.write(failure_report(scenario, "the run starts", cause));
    if (!written) {
        log::error("{}", written.error().message);
    }
}

}  // namespace

Result<int> run_guarding_reports(const Arguments& arguments,
                                 const std::function<Result<int>()>& run) {
    const std::vector<lab::ReportFile> files = lasting_reports(arguments.values("report"));
    const std::string scenario = arguments.value("scenario").value_or("");
    const lab::Report unfinished =
        failure_report(scenario, "the run ends", "it is still running, or it was killed");
    Result<void> marked;
    for (const lab::ReportFile& file : files) {
        const Result<void> written = file.write(unfinished);
        marked = marked ? written : marked;
    }
    TWINPATH_TRY(marked);
    Result<int> status = run();
    for (const lab::ReportFile& file : files) {
        if (file.holds(unfinished)) {
            write_failed_start(file, scenario,
                               status ? fmt::format("exit status {}; the log says why", *status)
                                      : status.error().message);
        }
    }
    return status;
}

void fail_reports_named_in(const Command& command, std::span<const std::string> words,
                           const Error& error) {
    const auto has_word = [&](std::string_view word) {
        return std::ranges::find(words, word) != words.end();
    };
    if (std::ranges::find(command.options, "report", &Option::name) == command.options.end() ||
        has_word("--help") || has_word("--print-config")) {
        return;
    }
    constexpr std::string_view kJoined = "--report=";
    std::vector<std::string> paths;
    for (size_t index = 0; index < words.size(); ++index) {
        if (words[index].starts_with(kJoined)) {
            paths.push_back(words[index].substr(kJoined.size()));
        } else if (words[index] == "--report" && index + 1 < words.size()) {
            paths.push_back(words[++index]);
        }
    }
    for (const lab::ReportFile& file : lasting_reports(paths)) {
        write_failed_start(file, "", error.message);
    }
}

}  // namespace twinpath::cli
