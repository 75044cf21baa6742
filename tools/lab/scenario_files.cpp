#include "tools/lab/scenario_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "transport/io/files.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::lab {
namespace {

constexpr auto kShipped = std::to_array<ShippedScenario>({
#include "shipped_scenarios.inc"
});

std::string how_to_name_a_scenario() {
    std::string advice = "give a file, or one of";
    for (const ShippedScenario& shipped : kShipped) {
        advice += fmt::format("{} {}", &shipped == &kShipped.front() ? "" : ",", shipped.name);
    }
    return advice;
}

}  // namespace

std::span<const ShippedScenario> shipped_scenarios() {
    return kShipped;
}

Result<Scenario> load_scenario(const std::string& name) {
    const auto* shipped = std::ranges::find(kShipped, lower_case(name), &ShippedScenario::name);
    if (shipped != kShipped.end()) {
        return parse_scenario(shipped->text, shipped->name);
    }
    const Result<std::string> text =
        read_file(name, kMaxScenarioSize, "cannot read the scenario " + quoted_text(name),
                  how_to_name_a_scenario());
    if (!text) {
        return Error{Errc::invalid_argument, text.error().message};
    }
    return parse_scenario(*text, name);
}

}  // namespace twinpath::lab
