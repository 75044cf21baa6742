#pragma once

#include <string>
#include <vector>

namespace twinpath::stack {

struct Option {
    bool is_flag() const { return value_name.empty(); }
    bool is_repeatable() const { return value_name.ends_with("..."); }

    std::string name;
    std::string value_name;  // empty for a flag; ends in "..." if it may be repeated
    std::string help;
};
using Options = std::vector<Option>;

inline Options operator+(Options first, const Options& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

inline std::vector<std::string> names_of(const Options& options) {
    std::vector<std::string> names;
    names.reserve(options.size());
    for (const Option& option : options) {
        names.push_back(option.name);
    }
    return names;
}

// One value that the user gave.
struct OptionValue {
    std::string name;
    std::string text;    // empty for a flag that stands alone
    std::string origin;  // for errors: "--path-timeout", or "a.conf, line 3: path-timeout"
};

}  // namespace twinpath::stack
