#include "tools/lab/check/verdict.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "transport/io/text.hpp"

namespace twinpath::lab {

std::string CheckVerdict::problems() const {
    std::string text;
    for (const Damage damage : kDamages) {
        if (const uint64_t count = result.damage_counts.at(static_cast<size_t>(damage))) {
            text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, name_of(damage));
        }
    }
    if (text.empty()) {
        text = "no damage";
    }
    if (result.io_errors > 0) {
        text += fmt::format(", {} I/O error{}", result.io_errors, result.io_errors == 1 ? "" : "s");
    }
    return text;
}

std::string CheckVerdict::headline() const {
    std::string text = fmt::format("check {}: {}", passed() ? "passed" : "FAILED", problems());
    if (result.abort_reason) {
        text += "; stopped early: " + *result.abort_reason;
    } else if (result.bytes_read_at_end < result.size) {
        text += fmt::format("; {} could not be read at the end",
                            format_size(result.size - result.bytes_read_at_end));
    } else if (result.writes == 0) {
        text += "; no write succeeded, so nothing was checked";
    }
    return text;
}

std::string CheckVerdict::text() const {
    constexpr size_t kFindingsShown = 20;
    const size_t shown = std::min(result.findings.size(), kFindingsShown);
    std::string text;
    for (const Finding& finding : std::span(result.findings).first(shown)) {
        text += fmt::format("{} write: {} at offset {}: {}\n", name_of(finding.damage),
                            format_size(finding.length), finding.offset, finding.detail);
    }
    if (result.damaged_extents() > shown) {
        text += fmt::format("and {} more\n", result.damaged_extents() - shown);
    }
    if (result.io_errors > 0) {
        text += fmt::format("the first I/O error: {}\n", result.first_io_error);
    }
    text += fmt::format(
        "{} reads, {} writes, {} trims and {} flushes over {} in {}; the longest took {}; seed "
        "{}\n",
        result.reads, result.writes, result.trims, result.flushes, format_size(result.size),
        format_duration(elapsed), format_duration(result.longest_request), seed);
    return text + headline() + "\n";
}

std::string CheckVerdict::json() const {
    using Json = nlohmann::ordered_json;

    Json damage = Json::object();
    for (const Damage kind : kDamages) {
        damage[std::string(name_of(kind))] = result.damage_counts.at(static_cast<size_t>(kind));
    }
    Json findings = Json::array();
    for (const Finding& finding : result.findings) {
        findings.push_back({{"kind", name_of(finding.damage)},
                            {"offset", finding.offset},
                            {"length", finding.length},
                            {"detail", finding.detail}});
    }
    const Json verdict{{"passed", passed()},
                       {"summary", headline()},
                       {"seed", seed},
                       {"seconds", in_seconds(elapsed)},
                       {"size", result.size},
                       {"reads", result.reads},
                       {"writes", result.writes},
                       {"trims", result.trims},
                       {"flushes", result.flushes},
                       {"longest_request_seconds", in_seconds(result.longest_request)},
                       {"io_errors", result.io_errors},
                       {"first_io_error", result.first_io_error},
                       {"bytes_read_at_end", result.bytes_read_at_end},
                       {"damage", damage},
                       {"findings", findings}};
    return verdict.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace twinpath::lab
