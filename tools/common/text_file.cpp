#include "tools/common/text_file.hpp"

#include <algorithm>
#include <cstdint>

namespace twinpath::tools {

namespace {

void append_utf8(std::string& text, uint32_t code_point) {
    if (code_point < 0x80) {
        text += static_cast<char>(code_point);
        return;
    }
    const int continuations = code_point < 0x800 ? 1 : (code_point < 0x10000 ? 2 : 3);
    const uint32_t lead = 0xff80U >> continuations;
    text += static_cast<char>(lead | code_point >> (6 * continuations));
    for (int left = continuations - 1; left >= 0; --left) {
        text += static_cast<char>(0x80 | (code_point >> (6 * left) & 0x3f));
    }
}

}  // namespace

std::string as_utf8(std::string_view bytes) {
    const bool is_big_endian = bytes.starts_with("\xfe\xff");
    if (!is_big_endian && !bytes.starts_with("\xff\xfe")) {
        return std::string(bytes);
    }
    const auto unit_at = [&](size_t offset) -> uint32_t {
        const auto first = static_cast<uint8_t>(bytes[offset]);
        const auto second = static_cast<uint8_t>(bytes[offset + 1]);
        return is_big_endian ? first << 8 | second : second << 8 | first;
    };
    std::string text;
    for (size_t offset = 2; offset + 1 < bytes.size(); offset += 2) {
        uint32_t code_point = unit_at(offset);
        if ((code_point & 0xfc00) == 0xd800 && offset + 3 < bytes.size()) {
            offset += 2;
            code_point = 0x10000 + ((code_point & 0x3ff) << 10 | (unit_at(offset) & 0x3ff));
        }
        append_utf8(text, code_point);
    }
    return text;
}

std::string_view take_line(std::string_view& text) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    return line;
}

size_t leading_blank(std::string_view text) {
    for (const std::string_view blank : kBlanks) {
        if (text.starts_with(blank)) {
            return blank.size();
        }
    }
    return 0;
}

std::string_view without_blanks(std::string_view text) {
    for (size_t before = std::string_view::npos; text.size() != before;) {
        before = text.size();
        for (const std::string_view blank : kBlanks) {
            text.remove_prefix(text.starts_with(blank) ? blank.size() : 0);
            text.remove_suffix(text.ends_with(blank) ? blank.size() : 0);
        }
    }
    return text;
}

}  // namespace twinpath::tools
