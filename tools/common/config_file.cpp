#include "tools/common/config_file.hpp"

#include <algorithm>
#include <boost/spirit/home/x3.hpp>

#include "tools/common/text_file.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::tools {
namespace {

namespace x3 = boost::spirit::x3;

constexpr size_t kLongestLine = 8 * kKiB;

// A grammar, since the INI libraries merge sections of one name, or pass over empty ones.
namespace grammar {

// Matches what `parser` does, and points `text` at it.
auto keep(std::string_view& text, const auto& parser) {
    return x3::raw[parser][([&text](const auto& context) {
        text = {x3::_attr(context).begin(), x3::_attr(context).end()};
    })];
}

auto blank() {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): they are literals
    return std::apply([](auto... each) { return (x3::lit(each.data()) | ...); }, kBlanks);
}

// Text that is pasted from a page brings curly quotes.
auto quotation(std::string_view& inside) {
    const auto between = [&](const char* opening, const char* closing) {
        return x3::lit(opening) >> keep(inside, *(x3::char_ - closing)) >> closing;
    };
    return between("\"", "\"") | between("'", "'") | between("“", "”") | between("‘", "’");
}

// All up to `end`, without the blanks or the quotes around it.
auto value(std::string_view& text, const auto& end) {
    const auto bare = keep(text, *(*blank() >> (x3::char_ - blank() - end)));
    return *blank() >> ((quotation(text) >> *blank() >> end) | (bare >> *blank() >> end));
}

// Ends where a # or a ; starts the line, or follows a blank outside quotes.
auto line(std::string_view& statement, std::string_view& quoted, std::string_view& comment) {
    const auto sign = x3::lit('#') | ';';
    const auto gap = (+blank() >> !(sign | x3::eoi)) | '=';
    const auto piece = (gap >> -quotation(quoted)) | (x3::char_ - blank());
    return *blank() >> -(!sign >> keep(statement, *piece)) >> *blank() >> keep(comment, *x3::char_);
}

auto heading(std::string_view& kind, std::string_view& name) {
    const auto end = ']' >> x3::eoi;
    return '[' >> *blank() >> keep(kind, +(x3::char_ - blank() - end)) >> value(name, end);
}

auto setting(std::string_view& key, std::string_view& text) {
    return keep(key, +(x3::char_ - '=')) >> '=' >> value(text, x3::eoi);
}

auto lone_key(std::string_view& key) {
    return keep(key, +(x3::char_ - ' ' - '\t' - ':' - '=')) >> x3::eoi;
}

}  // namespace grammar

bool matches(std::string_view text, const auto& parser) {
    return x3::parse(text.begin(), text.end(), parser);
}

Error bad_syntax(std::string message) {
    return {Errc::invalid_argument, std::move(message)};
}

Result<std::string_view> without_comment(std::string_view line) {
    std::string_view statement;
    std::string_view quoted;
    std::string_view comment;
    matches(line, grammar::line(statement, quoted, comment));
    if (!statement.empty() && comment.starts_with(';')) {
        return bad_syntax(
            "' ;' could start a comment or belong to the value; start a comment with #, or put "
            "the value in quotes");
    }
    return statement;
}

Result<ConfigSection> parse_heading(std::string_view line) {
    std::string_view kind;
    std::string_view name;
    if (!matches(line, grammar::heading(kind, name))) {
        return bad_syntax(quoted_text(line) + " is not a heading; write [KIND NAME]");
    }
    return ConfigSection{lower_case(kind), std::string(name)};
}

std::string option_name(std::string_view key) {
    std::string name = lower_case(without_blanks(key));
    name.erase(0, name.starts_with("--") ? 2 : 0);
    std::ranges::replace(name, '_', '-');
    std::ranges::replace(name, ' ', '-');
    return name;
}

Result<ConfigEntry> parse_entry(std::string_view line) {
    std::string_view key;
    std::string_view value;
    ConfigEntry entry;
    if (matches(line, grammar::setting(key, value))) {
        entry = {option_name(key), std::string(value)};
    } else if (matches(line, grammar::lone_key(key))) {
        entry = {option_name(key)};
    }
    if (entry.key.empty()) {
        return bad_syntax(quoted_text(line) + " is not a setting; write KEY = VALUE");
    }
    return entry;
}

Result<void> add_line(ConfigFile& file, std::string_view line, size_t number) {
    if (line.find('\0') != std::string_view::npos) {
        return bad_syntax("this is not text; save the file as UTF-8");
    }
    if (line.size() > kLongestLine) {
        return bad_syntax("the line is too long; use at most 8 KiB");
    }
    TWINPATH_ASSIGN(line, without_comment(line));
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
    const Result<std::string> text = as_utf8(bytes);
    if (!text) {
        return bad_syntax("line 1: " + text.error().message);
    }
    ConfigFile file;
    size_t number = 1;
    for (std::string_view rest = *text; !rest.empty(); ++number) {
        const std::string_view line = take_line(rest);
        if (const Result<void> added = add_line(file, line, number); !added) {
            return bad_syntax("line " + std::to_string(number) + ": " + added.error().message);
        }
    }
    return file;
}

}  // namespace twinpath::tools
