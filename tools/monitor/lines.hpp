#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Text for a terminal.
namespace twinpath::monitor {

enum class Tone { plain, heading, faint, good, warning, bad };

struct Line {
    // Cut to `width` characters.
    std::string shown(bool in_colour, size_t width = SIZE_MAX) const;

    std::string text;  // printable
    Tone tone = Tone::plain;
};
using Lines = std::vector<Line>;

Lines operator+(Lines first, const Lines& second);

using Row = std::vector<std::string>;

// Pads the cells into columns. Those from `first_figure` on are aligned to the right.
std::vector<std::string> aligned(const std::vector<Row>& rows, size_t first_figure = SIZE_MAX);

}  // namespace twinpath::monitor
