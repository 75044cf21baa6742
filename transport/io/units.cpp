#include "transport/io/units.hpp"

#include <charconv>
#include <cmath>
#include <limits>
#include <vector>

#include "transport/io/spelling.hpp"
#include "transport/io/text.hpp"

namespace twinpath {
namespace {

// Far below the 292 years that a Duration holds, so that sums of deadlines cannot overflow.
constexpr Duration kLongestDuration = 365 * 24h;

struct Quantity {
    std::string_view number;
    std::string unit;
};

// Signs, exponents, "inf" and "nan" all end up in the unit, and are refused there.
Quantity split(std::string_view text) {
    const size_t length = std::min(text.find_first_not_of("0123456789."), text.size());
    const size_t unit = std::min(text.find_first_not_of(' ', length), text.size());
    return {text.substr(0, length), lower_case(text.substr(unit))};
}

std::optional<double> parse_decimal(std::string_view text) {
    double value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc{} || end != text.end()) {
        return std::nullopt;
    }
    return value;
}

std::optional<Duration> time_unit(std::string_view name) {
    constexpr std::array<std::pair<std::string_view, Duration>, 5> kUnits{
        {{"us", 1us}, {"ms", 1ms}, {"s", 1s}, {"m", 1min}, {"h", 1h}}};
    for (const auto& [unit_name, length] : kUnits) {
        if (name == unit_name) {
            return length;
        }
    }
    return std::nullopt;
}

std::optional<uint64_t> size_unit(std::string_view name) {
    if (name.empty() || name == "b") {
        return 1;
    }
    const size_t power = std::string_view("kmgtp").find(name.front());
    const std::string_view rest = name.substr(1);
    if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) {
        return std::nullopt;
    }
    return uint64_t{kKiB} << (10 * power);
}

Error refuse(std::string_view text, const char* reason) {
    return {Errc::invalid_argument, quoted_text(text) + " " + reason};
}

}  // namespace

Result<Duration> parse_duration(std::string_view text) {
    const Quantity quantity = split(text);
    const std::optional<double> amount = parse_decimal(quantity.number);
    const std::optional<Duration> unit = time_unit(quantity.unit);
    if (!amount || !unit) {
        return refuse(text,
                      "is not a time; write a number and a unit (us, ms, s, m or h), like 50ms");
    }
    const double nanoseconds = *amount * static_cast<double>(unit->count());
    if (nanoseconds > static_cast<double>(kLongestDuration.count())) {
        return refuse(text, "is too long; give at most a year (8760h)");
    }
    return Duration(std::llround(nanoseconds));
}

Result<uint64_t> parse_size(std::string_view text) {
    const Quantity quantity = split(text);
    const std::optional<uint64_t> unit = size_unit(quantity.unit);
    uint64_t amount = 0;
    const auto [end, error] =
        std::from_chars(quantity.number.begin(), quantity.number.end(), amount);
    if (!unit || error == std::errc::invalid_argument || end != quantity.number.end()) {
        return refuse(text,
                      "is not a size; write a whole number of bytes, or of K, M, G, T or P, "
                      "like 4096, 256M or 1GiB");
    }
    if (error != std::errc{} || amount > std::numeric_limits<uint64_t>::max() / *unit) {
        return refuse(text, "is too large; give less than 16 EiB");
    }
    return amount * *unit;
}

Result<double> parse_percentage(std::string_view text) {
    const Quantity quantity = split(text);
    const std::optional<double> percent = parse_decimal(quantity.number);
    if (!percent || quantity.unit != "%" || *percent > 100) {
        return refuse(text, "is not a percentage; write one from 0% to 100%, like 0.5%");
    }
    return *percent / 100;
}

Result<size_t> find_choice(std::string_view text, std::span<const std::string_view> names,
                           std::string_view what) {
    const auto found = std::ranges::find(names, lower_case(text));
    if (found != names.end()) {
        return static_cast<size_t>(found - names.begin());
    }
    const std::vector<std::string> known(names.begin(), names.end());
    return Error{Errc::invalid_argument, quoted_text(text) + " is not " + std::string(what) +
                                             "; choose " + list_of_choices(names) +
                                             did_you_mean(text, known)};
}

std::string lower_case(std::string_view text) {
    std::string result(text);
    for (char& letter : result) {
        if (letter >= 'A' && letter <= 'Z') {
            letter = static_cast<char>(letter - 'A' + 'a');
        }
    }
    return result;
}

}  // namespace twinpath
