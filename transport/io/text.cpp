#include "transport/io/text.hpp"

#include <fmt/core.h>

#include <bit>

namespace twinpath {
namespace {

// The length of the character that starts `text`, or 0 if it is a control or is not UTF-8.
size_t printable_length(std::string_view text) {
    const auto lead = static_cast<uint8_t>(text.front());
    if (lead < 0x80) {
        return lead >= 0x20 && lead != 0x7f ? 1 : 0;
    }
    const auto length = static_cast<size_t>(std::countl_one(lead));
    if (length < 2 || length > 4 || length > text.size()) {
        return 0;
    }
    uint32_t code_point = lead & (0x7fU >> length);
    for (const char continuation : text.substr(1, length - 1)) {
        if ((continuation & 0xc0) != 0x80) {
            return 0;
        }
        code_point = code_point << 6 | (continuation & 0x3f);
    }
    // Below these a sequence is overlong, or one of the C1 controls.
    constexpr std::array<uint32_t, 5> kLowestOfLength{0, 0, 0xa0, 0x800, 0x10000};
    const bool is_surrogate = code_point >= 0xd800 && code_point <= 0xdfff;
    const bool in_range = code_point >= kLowestOfLength[length] && code_point <= 0x10ffff;
    return in_range && !is_surrogate ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const size_t length = printable_length(text);
        if (length == 0) {
            result += fmt::format("\\x{:02x}", static_cast<uint8_t>(text.front()));
        } else {
            result += text.substr(0, length);
        }
        text.remove_prefix(std::max<size_t>(length, 1));
    }
    return result;
}

std::string quoted_text(std::string_view text) {
    return fmt::format("'{}'", printable(text));
}

std::string text_field(ConstBytes field) {
    std::string_view text(reinterpret_cast<const char*>(field.data()), field.size());
    text = text.substr(0, text.find('\0'));
    const size_t first = text.find_first_not_of(' ');
    if (first == std::string_view::npos) {
        return {};
    }
    return printable(text.substr(first, text.find_last_not_of(' ') - first + 1));
}

std::string to_hex(ConstBytes bytes) {
    std::string result;
    for (const std::byte byte : bytes) {
        result += fmt::format("{:02x}", to_underlying(byte));
    }
    return result;
}

std::string format_duration(Duration duration) {
    const double seconds = in_seconds(duration);
    if (duration < 999500us) {
        return fmt::format("{:.3g}ms", seconds * 1e3);
    }
    if (duration < 100s) {
        return fmt::format("{:.3g}s", seconds);
    }
    return fmt::format("{:.0f}s", seconds);
}

std::string format_size(uint64_t bytes) {
    constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    auto amount = static_cast<double>(bytes);
    size_t unit = 0;
    for (; amount >= 1024; ++unit) {
        amount /= 1024;
    }
    return fmt::format("{:.4g} {}", amount, kUnits.at(unit));
}

uint64_t stable_hash(ConstBytes bytes) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const std::byte byte : bytes) {
        hash = (hash ^ to_underlying(byte)) * 0x100000001b3;
    }
    return hash;
}

}  // namespace twinpath
