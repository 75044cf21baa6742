#include "tools/lab/scenario_files.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::lab {
namespace {

constexpr auto kShipped = std::to_array<ShippedScenario>({
#include "shipped_scenarios.inc"
});

Error unreadable_scenario(int cause, const std::string& name) {
    std::string next_step = "give a file, or one of";
    for (const ShippedScenario& shipped : kShipped) {
        next_step += fmt::format("{} {}", &shipped == &kShipped.front() ? "" : ",", shipped.name);
    }
    return {
        Errc::invalid_argument,
        system_error(cause, "cannot read the scenario " + quoted_text(name), next_step).message};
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
    const FileDescriptor file(open(name.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) {
        return unreadable_scenario(errno, name);
    }
    // One byte more than the parser takes, so that it refuses.
    std::string text(kMaxScenarioSize + 1, '\0');
    size_t length = 0;
    for (ssize_t count = 1; count != 0 && length < text.size(); length += count) {
        count = read(file.get(), &text[length], text.size() - length);
        if (count < 0) {
            return unreadable_scenario(errno, name);
        }
    }
    text.resize(length);
    return parse_scenario(text, name);
}

}  // namespace twinpath::lab
