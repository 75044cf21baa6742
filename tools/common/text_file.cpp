#include "tools/common/text_file.hpp"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <memory>

namespace twinpath::tools {

Result<std::string> as_utf8(std::string_view bytes) {
    if (!bytes.starts_with("\xfe\xff") && !bytes.starts_with("\xff\xfe")) {
        return std::string(bytes);
    }
    iconv_t opened = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<intptr_t>(opened) == -1) {
        return system_error(errno, "cannot convert UTF-16", "save the file as UTF-8");
    }
    const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
    std::string text(2 * bytes.size(), '\0');
    char* from = const_cast<char*>(bytes.data());
    char* to = text.data();
    size_t unread = bytes.size();
    size_t room = text.size();
    // Half of a surrogate pair may be in a comment, so it does not spoil the file.
    while (iconv(converter.get(), &from, &unread, &to, &room) == SIZE_MAX && errno == EILSEQ) {
        constexpr std::string_view kReplacement = "\xef\xbf\xbd";
        to = std::ranges::copy(kReplacement, to).out;
        room -= kReplacement.size();
        from += sizeof(char16_t);
        unread -= sizeof(char16_t);
    }
    text.resize(text.size() - room);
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
