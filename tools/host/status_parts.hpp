#pragma once

#include <nlohmann/json.hpp>

#include "tools/host/event_history.hpp"
#include "tools/host/hca_set.hpp"

// What an initiator's status and a target's have in common. For sources alone, as the JSON header
// is slow to compile.
namespace twinpath::host {

using Json = nlohmann::ordered_json;

std::string dump(const Json& status);
Json hcas_json(const HcaSet& hcas);
Json event_counts_json(const EventHistory& history);

}  // namespace twinpath::host
