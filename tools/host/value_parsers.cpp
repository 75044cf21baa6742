#include "tools/host/value_parsers.hpp"

#include <fmt/core.h>

#include "tools/host/settings.hpp"
#include "transport/io/spelling.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::host {

std::function<Result<uint32_t>(std::string_view)> number_in(uint32_t lowest, uint32_t highest) {
    return [=](std::string_view text) { return parse_number(text, lowest, highest); };
}

std::function<Result<uint32_t>(std::string_view)> size_in(uint32_t lowest, uint32_t highest) {
    return [=](std::string_view text) -> Result<uint32_t> {
        const Result<uint64_t> size = parse_size(text);
        TWINPATH_TRY(size);
        if (*size < lowest || *size > highest) {
            return Error{Errc::invalid_argument,
                         fmt::format("{} will not do; give a size from {} to {}", quoted_text(text),
                                     format_size(lowest), format_size(highest))};
        }
        return static_cast<uint32_t>(*size);
    };
}

std::function<Result<Duration>(std::string_view)> duration_from(Duration shortest) {
    return [=](std::string_view text) -> Result<Duration> {
        Result<Duration> duration = parse_duration(text);
        if (duration && *duration < shortest) {
            return Error{Errc::invalid_argument,
                         fmt::format("{} is too short; give at least {}", quoted_text(text),
                                     format_duration(shortest))};
        }
        return duration;
    };
}

Result<bool> parse_switch(std::string_view text) {
    const std::string word = lower_case(text);
    const bool is_on = word == "yes" || word == "true" || word == "on" || word == "1";
    if (!is_on && word != "no" && word != "false" && word != "off" && word != "0") {
        return Error{Errc::invalid_argument, quoted_text(text) + " will not do; choose yes or no"};
    }
    return is_on;
}

Error bad_value(const std::string& origin, const Error& error) {
    return {Errc::invalid_argument, origin + ": " + error.message};
}

}  // namespace twinpath::host
