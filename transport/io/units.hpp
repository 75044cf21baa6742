#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "transport/io/result.hpp"
#include "transport/io/time.hpp"

// Quantities and names as a user writes them, in either letter case.
namespace twinpath {

// "50ms", "2.5s". The unit is us, ms, s, m or h, and is required. At most a year.
Result<Duration> parse_duration(std::string_view text);

// "4096", "256M", "1GiB", "1gb". A whole number, and every unit is binary.
Result<uint64_t> parse_size(std::string_view text);

// "0%" to "100%", as a fraction from 0 to 1.
Result<double> parse_percentage(std::string_view text);

// Empty unless all of `text` is digits, of a number that fits.
template <std::unsigned_integral T>
std::optional<T> parse_digits(std::string_view text, int base = 10) {
    T number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
    return error == std::errc{} && end == text.end() ? std::optional(number) : std::nullopt;
}

// The place of `text` among `names`, which are in lower case. `what` completes "is not".
Result<size_t> find_choice(std::string_view text, std::span<const std::string_view> names,
                           std::string_view what);

// For an enumeration whose names are in the order of its enumerators.
template <typename Enum>
Result<Enum> parse_choice(std::string_view text, std::span<const std::string_view> names,
                          std::string_view what) {
    const Result<size_t> place = find_choice(text, names, what);
    TWINPATH_TRY(place);
    return static_cast<Enum>(*place);
}

// Changes only ASCII letters, whatever the locale.
std::string lower_case(std::string_view text);

}  // namespace twinpath
