#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "transport/io/result.hpp"

// The ",key=value" settings that follow a path or a LUN.
namespace twinpath::host {

std::vector<std::string_view> split_at_commas(std::string_view text);
Result<uint32_t> parse_number(std::string_view text, uint32_t lowest, uint32_t highest);

std::string_view without_spaces(std::string_view text);
// What follows "key=" in `setting`.
std::optional<std::string_view> value_of(std::string_view setting, std::string_view key);
// Whether a path or a LUN is followed by ",key=...".
bool has_setting(std::string_view spec, std::string_view key);

}  // namespace twinpath::host
