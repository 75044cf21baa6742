#pragma once

#include "tools/lab/scenario.hpp"

namespace twinpath::lab {

struct ShippedScenario {
    std::string_view name;
    std::string_view text;
};

// The files of tools/lab/scenarios, which are compiled in.
std::span<const ShippedScenario> shipped_scenarios();

// A shipped scenario's name, or else a file's.
Result<Scenario> load_scenario(const std::string& name);

}  // namespace twinpath::lab
