#pragma once

#include <cstdint>
#include <string_view>

#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

// Quantities as a user writes them. Units may be in either case.
namespace twinpath {

// "50ms", "2.5s". The unit is us, ms, s, m or h, and is required. At most a year.
Result<Duration> parse_duration(std::string_view text);

// "4096", "256M", "1GiB", "1gb". A whole number, and every unit is binary.
Result<uint64_t> parse_size(std::string_view text);

// "0%" to "100%", as a fraction from 0 to 1.
Result<double> parse_percentage(std::string_view text);

// Changes only ASCII letters, whatever the locale.
std::string lower_case(std::string_view text);

}  // namespace twinpath
