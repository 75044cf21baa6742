#pragma once

#include <nlohmann/json.hpp>

#include "tools/host/event_history.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/host/sliced_replies.hpp"

// What an initiator's status and a target's have in common. For sources alone, as the JSON header
// is slow to compile.
namespace twinpath::host {

using Json = nlohmann::ordered_json;

std::string dump(const Json& status);

// An array that is too long to write at once.
struct LongList {
    size_t per_slice = 1;
    std::function<std::optional<Json>()> next;
};
// The text that dump() would give, were those fields of the object the lists.
Slicer slices_of(Json outline, std::map<std::string, LongList> lists);

Json hcas_json(const HcaSet& hcas);
Json io_backend_json(const HcaSet& hcas);
Json event_counts_json(const EventHistory& history);

}  // namespace twinpath::host
