#include "tools/common/config_file.hpp"

#include <algorithm>
#include <array>

#include "tools/common/text_file.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::tools {
namespace {

constexpr size_t kLongestLine = 8 * kKiB;
constexpr size_t kNowhere = std::string_view::npos;

// Text that is pasted from a page brings curly quotes.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kQuotes{
    {{"\"", "\""}, {"'", "'"}, {"\xe2\x80\x9c", "\xe2\x80\x9d"}, {"\xe2\x80\x98", "\xe2\x80\x99"}}};

Error bad_syntax(std::string message) {
    return {Errc::invalid_argument, std::move(message)};
}

// The length of the quotation that starts `text`, with its quotes, or 0.
size_t quotation_length(std::string_view text) {
    for (const auto& [opening, closing] : kQuotes) {
        if (text.starts_with(opening)) {
            const size_t end = text.find(closing, opening.size());
            return end == kNowhere ? 0 : end + closing.size();
        }
    }
    return 0;
}

std::string unquoted(std::string_view text) {
    text = without_blanks(text);
    if (!text.empty() && quotation_length(text) == text.size()) {
        const size_t width = text.front() == '"' || text.front() == '\'' ? 1 : 3;
        text = text.substr(width, text.size() - 2 * width);
    }
    return std::string(text);
}

Result<std::string_view> without_comment(std::string_view line) {
    if (line.starts_with('#') || line.starts_with(';')) {
        return std::string_view();
    }
    for (size_t index = 1; index < line.size(); ++index) {
        const auto ends_before = [&](std::string_view blank) {
            return line.substr(0, index).ends_with(blank);
        };
        const bool follows_blank = std::ranges::any_of(kBlanks, ends_before);
        if (follows_blank && line[index] == '#') {
            return without_blanks(line.substr(0, index));
        }
        if (follows_blank && line[index] == ';') {
            return bad_syntax(
                "' ;' could start a comment or belong to the value; start a comment with #, or put "
                "the value in quotes");
        }
        if (follows_blank || line[index - 1] == '=') {
            index += std::max<size_t>(quotation_length(line.substr(index)), 1) - 1;
        }
    }
    return line;
}

Result<ConfigSection> parse_heading(std::string_view line) {
    const std::string_view inside = without_blanks(line.substr(1, line.size() - 2));
    if (!line.ends_with(']') || inside.empty()) {
        return bad_syntax(quoted_text(line) + " is not a heading; write [KIND NAME]");
    }
    size_t kind_end = inside.size();
    for (const std::string_view blank : kBlanks) {
        kind_end = std::min(kind_end, inside.find(blank));
    }
    return ConfigSection{lower_case(inside.substr(0, kind_end)), unquoted(inside.substr(kind_end))};
}

Result<ConfigEntry> parse_entry(std::string_view line) {
    const size_t equals = line.find('=');
    std::string key = lower_case(without_blanks(line.substr(0, equals)));
    key.erase(0, key.starts_with("--") ? 2 : 0);
    const bool has_words = key.find_first_of(" \t:") != kNowhere;
    if (key.empty() || (equals == kNowhere && has_words)) {
        return bad_syntax(quoted_text(line) + " is not a setting; write KEY = VALUE");
    }
    std::ranges::replace(key, '_', '-');
    std::ranges::replace(key, ' ', '-');
    if (equals == kNowhere) {
        return ConfigEntry{key};
    }
    return ConfigEntry{key, unquoted(line.substr(equals + 1))};
}

Result<void> add_line(ConfigFile& file, std::string_view line, size_t number) {
    if (line.find('\0') != kNowhere) {
        return bad_syntax("this is not text; save the file as UTF-8");
    }
    if (line.size() > kLongestLine) {
        return bad_syntax("the line is too long; use at most 8 KiB");
    }
    TWINPATH_ASSIGN(line, without_comment(without_blanks(line)));
    if (line.starts_with('[')) {
        TWINPATH_ASSIGN(file.sections.emplace_back(), parse_heading(line));
        file.sections.back().line = number;
    } else if (!line.empty()) {
        auto& entries = file.sections.empty() ? file.entries : file.sections.back().entries;
        TWINPATH_ASSIGN(entries.emplace_back(), parse_entry(line));
        entries.back().line = number;
    }
    return {};
}

}  // namespace

Result<ConfigFile> ConfigFile::parse(std::string_view bytes) {
    if (bytes.size() > kMaxConfigSize) {
        return bad_syntax("line 1: the file is too large; a configuration has at most 1 MiB");
    }
    const std::string text = as_utf8(bytes);
    ConfigFile file;
    size_t number = 1;
    for (std::string_view rest = text; !rest.empty(); ++number) {
        const std::string_view line = take_line(rest);
        if (const Result<void> added = add_line(file, line, number); !added) {
            return bad_syntax("line " + std::to_string(number) + ": " + added.error().message);
        }
    }
    return file;
}

}  // namespace twinpath::tools
