#pragma once

#include <array>
#include <string>
#include <string_view>

#include "transport/io/result.hpp"

namespace twinpath::tools {

// Text as people's editors save it.

// Pasted text brings no-break and zero-width spaces, and joined files bring byte order marks.
constexpr std::array<std::string_view, 6> kBlanks{" ",        "\t",           "\f",
                                                  "\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf"};

// Converts UTF-16 with a byte order mark, which Notepad and PowerShell may write.
Result<std::string> as_utf8(std::string_view bytes);
// Takes a line that ends in LF, CRLF or CR off the text.
std::string_view take_line(std::string_view& text);
// The size of the blank that starts the text, or 0.
size_t leading_blank(std::string_view text);
std::string_view without_blanks(std::string_view text);

}  // namespace twinpath::tools
