#pragma once

#include <span>
#include <string>
#include <string_view>

namespace twinpath::tools {

// "; did you mean 'policy'?" for the name that is nearest to `word`, or nothing if none is near.
std::string did_you_mean(std::string_view word, std::span<const std::string> names);

// The same, among the names that a message offers as in "...; choose a, b or c".
std::string did_you_mean_a_choice(std::string_view word, std::string_view message);

}  // namespace twinpath::tools
