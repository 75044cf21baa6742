#include "tools/monitor/lines.hpp"

#include <fmt/core.h>

#include <array>

#include "transport/io/bytes.hpp"

namespace twinpath::monitor {

std::string Line::shown(bool in_colour, size_t width) const {
    // In the order of the enumerators.
    constexpr std::array kAttributes{"", "1", "2", "32", "33", "31"};
    size_t length = 0;
    for (size_t characters = 0; length < text.size(); ++length) {
        const bool starts_character = (text[length] & 0xc0) != 0x80;
        if (starts_character && characters++ == width) {
            break;
        }
    }
    if (!in_colour || tone == Tone::plain) {
        return text.substr(0, length);
    }
    return fmt::format("\x1b[{}m{}\x1b[m", kAttributes.at(to_underlying(tone)),
                       text.substr(0, length));
}

Lines operator+(Lines first, const Lines& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

std::vector<std::string> aligned(const std::vector<Row>& rows, size_t first_figure) {
    std::vector<size_t> widths;
    for (const Row& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (size_t column = 0; column < row.size(); ++column) {
            widths[column] = std::max(widths[column], row[column].size());
        }
    }
    std::vector<std::string> lines;
    for (const Row& row : rows) {
        std::string& line = lines.emplace_back();
        for (size_t column = 0; column < row.size(); ++column) {
            const std::string padding(widths[column] - row[column].size(), ' ');
            line += column < first_figure ? row[column] + padding : padding + row[column];
            line += column < first_figure ? "  " : " ";
        }
        line.erase(line.find_last_not_of(' ') + 1);
    }
    return lines;
}

}  // namespace twinpath::monitor
