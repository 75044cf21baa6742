#include <nlohmann/json.hpp>

#include "tools/lab/report/report.hpp"

namespace twinpath::lab {
namespace {

using Json = nlohmann::ordered_json;

Json seconds_or_null(std::optional<Duration> time) {
    return time ? Json(in_seconds(*time)) : Json();
}

Json requests_json(const RequestTotals& requests) {
    return {{"count", requests.count},
            {"errors", requests.errors},
            {"mean_seconds", in_seconds(requests.mean())},
            {"longest_seconds", in_seconds(requests.longest)}};
}

Json fault_json(const FaultRecord& fault) {
    return {{"fault", fault.text},
            {"start_seconds", in_seconds(fault.start)},
            {"end_seconds", seconds_or_null(fault.end)},
            {"detect_seconds", seconds_or_null(fault.detect)},
            {"fence_seconds", seconds_or_null(fault.fence)},
            {"recover_seconds", seconds_or_null(fault.recover)},
            {"longest_request_seconds", in_seconds(fault.longest_request)},
            {"requests", fault.requests},
            {"met_io", fault.has_met_io()}};
}

Json outcome_json(const Outcome& outcome) {
    return {{"name", outcome.name},
            {"line", outcome.line != 0 ? Json(outcome.line) : Json()},
            {"status", name_of(outcome.status)},
            {"detail", outcome.detail}};
}

Json path_json(const PathRecord& path) {
    return {{"id", path.id}, {"hca", path.hca}, {"bytes", path.bytes}, {"failures", path.failures}};
}

Json sample_json(const Sample& sample) {
    Json paths = Json::array();
    for (const Sample::Path& path : sample.paths) {
        paths.push_back({{"bytes", path.bytes}, {"state", name_of(path.condition)}});
    }
    return {{"requests", requests_json(sample.requests)},
            {"disk", name_of(sample.disk)},
            {"paths", paths}};
}

template <typename Item>
Json list_json(const std::vector<Item>& items, Json (*convert)(const Item&)) {
    Json list = Json::array();
    std::ranges::transform(items, std::back_inserter(list), convert);
    return list;
}

}  // namespace

std::string as_json(const Report& report) {
    const Recording& recording = report.recording;
    const Json all{{"version", 1},
                   {"passed", report.passed()},
                   {"scenario", report.scenario},
                   {"title", report.title},
                   {"command", report.command},
                   {"seed", report.seed},
                   {"started", report.start_time()},
                   {"seconds", in_seconds(recording.length)},
                   {"wwid", report.wwid},
                   {"fence", report.fence},
                   {"policy", report.policy},
                   {"notes", report.notes},
                   {"requests", requests_json(recording.requests)},
                   {"expectations", list_json(report.outcomes, outcome_json)},
                   {"faults_injected", recording.faults_injected},
                   {"faults", list_json(recording.faults, fault_json)},
                   {"paths", list_json(recording.paths, path_json)},
                   {"sample_seconds", in_seconds(recording.interval)},
                   {"samples", list_json(recording.samples, sample_json)}};
    return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace twinpath::lab
