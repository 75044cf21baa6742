#pragma once

#include <vector>

#include "transport/io/bytes.hpp"
#include "transport/io/result.hpp"

// The syntax of a configuration file; docs/configuration.md describes it.
namespace twinpath::tools {

constexpr size_t kMaxConfigSize = kMiB;

struct ConfigEntry {
    std::string key;                   // in lower case, with hyphens between its words
    std::optional<std::string> value;  // none if the key stands alone
    size_t line = 0;
};

struct ConfigSection {
    std::string kind;  // in lower case
    std::string name;
    size_t line = 0;
    std::vector<ConfigEntry> entries;
};

struct ConfigFile {
    // Takes UTF-8, or UTF-16 with a byte order mark. An error starts with "line N: ".
    static Result<ConfigFile> parse(std::string_view bytes);

    std::vector<ConfigEntry> entries;  // those before the first section
    std::vector<ConfigSection> sections;
};

}  // namespace twinpath::tools
