#pragma once

#include <functional>
#include <string_view>

#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

namespace twinpath::host {

// Numbers, sizes and times within limits.
std::function<Result<uint32_t>(std::string_view)> number_in(uint32_t lowest, uint32_t highest);
std::function<Result<uint32_t>(std::string_view)> size_in(uint32_t lowest, uint32_t highest);
std::function<Result<Duration>(std::string_view)> duration_from(Duration shortest);

// yes, true, on or 1, or their opposites.
Result<bool> parse_switch(std::string_view text);

// Says where the value was given.
Error bad_value(const std::string& origin, const Error& error);

}  // namespace twinpath::host
