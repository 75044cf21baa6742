#pragma once

#include <nlohmann/json.hpp>

#include "transport/io/result.hpp"
#include "transport/io/text.hpp"

// For this library's sources alone, as the JSON header is slow to compile.
namespace twinpath::monitor {

using Json = nlohmann::ordered_json;

// Safe for a terminal. An array gives a list.
inline std::string text_of(const Json& value) {
    if (!value.is_array()) {
        return printable(value.is_string() ? value.get<std::string>() : value.dump());
    }
    std::string list;
    for (const Json& element : value) {
        list += (list.empty() ? "" : ", ") + text_of(element);
    }
    return list;
}

inline std::string field(const Json& object, const std::string& name) {
    return object.contains(name) ? text_of(object[name]) : "-";
}

// Parses an answer and shows it to `view`, which may throw if a field is missing.
template <typename View>
auto render(std::string_view json, const View& view) -> Result<decltype(view(Json()))> {
    try {
        return view(Json::parse(json));
    } catch (const Json::exception&) {
        return Error{Errc::malformed,
                     "cannot read the answer; use the version of twinpath that is running"};
    }
}

// A latency histogram of the status: how many took less than each limit, in microseconds, but not
// less than the limit before it.
using LatencyBuckets = std::map<uint64_t, double>;

inline LatencyBuckets buckets_of(const Json& owner) {
    LatencyBuckets buckets;
    if (owner.contains("latency")) {
        for (const auto& [limit, count] : owner.at("latency").at("buckets").items()) {
            buckets[std::strtoull(limit.c_str(), nullptr, 10)] = count.get<double>();
        }
    }
    return buckets;
}

}  // namespace twinpath::monitor
