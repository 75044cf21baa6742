#pragma once

#include <functional>
#include <string_view>

#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

namespace twinpath::cli {

// Numbers, sizes and times within limits, for Arguments::read().
std::function<Result<uint32_t>(std::string_view)> number_in(uint32_t lowest, uint32_t highest);
std::function<Result<uint32_t>(std::string_view)> size_in(uint32_t lowest, uint32_t highest);
std::function<Result<Duration>(std::string_view)> duration_from(Duration shortest);

}  // namespace twinpath::cli
