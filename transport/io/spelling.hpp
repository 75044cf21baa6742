#pragma once

#include <span>
#include <string>
#include <string_view>

// Help for a user who has typed a name that is not known.
namespace twinpath {

// "; did you mean 'policy'?" for the name that is nearest to `word`, or nothing if none is near.
std::string did_you_mean(std::string_view word, std::span<const std::string> names);

// "a, b or c"
std::string list_of_choices(std::span<const std::string_view> names);

}  // namespace twinpath
