#include "tools/options/value_parsers.hpp"

#include <fmt/core.h>

#include "tools/options/arguments.hpp"
#include "tools/stack/specs.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {

std::function<Result<uint32_t>(std::string_view)> number_in(uint32_t lowest, uint32_t highest) {
    return [=](std::string_view text) { return host::parse_number(text, lowest, highest); };
}

std::function<Result<uint32_t>(std::string_view)> size_in(uint32_t lowest, uint32_t highest) {
    return [=](std::string_view text) -> Result<uint32_t> {
        const Result<uint64_t> size = parse_size(text);
        TWINPATH_TRY(size);
        if (*size < lowest || *size > highest) {
            return wrong_usage(fmt::format("{} will not do; give a size from {} to {}",
                                           quoted_text(text), format_size(lowest),
                                           format_size(highest)));
        }
        return static_cast<uint32_t>(*size);
    };
}

std::function<Result<Duration>(std::string_view)> duration_from(Duration shortest) {
    return [=](std::string_view text) -> Result<Duration> {
        Result<Duration> duration = parse_duration(text);
        if (duration && *duration < shortest) {
            return wrong_usage(fmt::format("{} is too short; give at least {}", quoted_text(text),
                                           format_duration(shortest)));
        }
        return duration;
    };
}

}  // namespace twinpath::cli
