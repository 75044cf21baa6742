#include "tools/host/settings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::host {

std::vector<std::string_view> split_at_commas(std::string_view text) {
    std::vector<std::string_view> fields;
    for (size_t start = 0; start <= text.size();) {
        const size_t end = std::min(text.find(',', start), text.size());
        fields.push_back(without_spaces(text.substr(start, end - start)));
        start = end + 1;
    }
    return fields;
}

Result<uint32_t> parse_number(std::string_view text, uint32_t lowest, uint32_t highest) {
    const std::optional<uint32_t> number = parse_digits<uint32_t>(text);
    if (!number || *number < lowest || *number > highest) {
        return Error{Errc::invalid_argument,
                     fmt::format("{} will not do; give a whole number from {} to {}",
                                 quoted_text(text), lowest, highest)};
    }
    return *number;
}

std::string_view without_spaces(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
    return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::optional<std::string_view> value_of(std::string_view setting, std::string_view key) {
    const size_t equals = setting.find('=');
    if (equals == std::string_view::npos ||
        lower_case(without_spaces(setting.substr(0, equals))) != key) {
        return std::nullopt;
    }
    return without_spaces(setting.substr(equals + 1));
}

bool has_setting(std::string_view spec, std::string_view key) {
    return std::ranges::any_of(split_at_commas(spec), [key](std::string_view field) {
        return value_of(field, key).has_value();
    });
}

}  // namespace twinpath::host
