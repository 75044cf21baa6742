#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tools/host/value_parsers.hpp"
#include "tools/stack/option.hpp"
#include "transport/io/result.hpp"

namespace twinpath::cli {

using stack::Option;
using stack::Options;

// A command line, and its configuration file, that have been checked against a command's options.
class Arguments {
public:
    bool has(const std::string& name) const { return values_.contains(name); }
    std::vector<std::string> values(const std::string& name) const;
    std::optional<std::string> value(const std::string& name) const;
    // Where an option that is given was: "--mount", or "a.conf, line 3: mount".
    const std::string& origin(const std::string& name) const { return all(name).back().origin; }
    // All that was given for these options.
    std::vector<stack::OptionValue> values_of(const Options& options) const;
    // For each [disk] section with an export: its keys for that, and "disk".
    const std::vector<Arguments>& listed_exports() const { return listed_exports_; }
    // What is not an option.
    const std::vector<std::string>& words() const { return words_; }

    // Leaves `result` as it is if the option is not given. An error names the option.
    template <typename Parse, typename T>
    Result<void> read(const std::string& name, const Parse& parse, T& result) const {
        return for_each(name, parse, [&](auto parsed) { result = std::move(parsed); });
    }

    template <typename Parse, typename Take>
    Result<void> for_each(const std::string& name, const Parse& parse, const Take& take) const {
        for (const Value& given : all(name)) {
            auto parsed = parse(given.text);
            if (!parsed) {
                return host::bad_value(given.origin, parsed.error());
            }
            take(*std::move(parsed));
        }
        return {};
    }

    // For a parser that keeps what it has parsed.
    Result<void> apply(const std::string& name,
                       const std::function<Result<void>(std::string_view)>& use) const;

    // `origin` names it in errors.
    void add(const std::string& name, std::string text, std::string origin);
    void list_export(Arguments keys) { listed_exports_.push_back(std::move(keys)); }

private:
    friend struct Command;

    using Value = stack::OptionValue;

    std::span<const Value> all(const std::string& name) const;

    std::map<std::string, std::vector<Value>> values_;
    std::vector<Arguments> listed_exports_;
    std::vector<std::string> words_;
};

struct Command {
    // Every command also takes --help. One that has the option "config" reads that file too.
    Result<Arguments> parse(const std::vector<std::string>& words) const;
    std::string help() const;

    std::string name;
    std::string summary;
    std::string usage;  // what follows the name
    std::string details;
    std::string example;
    Options options;
    Options ignored_in_config;  // so that it can read another command's file
    bool takes_words = false;
    // Gives the exit status. An error of the kind Errc::invalid_argument is wrong usage.
    std::function<Result<int>(const Arguments&)> run;
};

inline Error wrong_usage(std::string message) {
    return {Errc::invalid_argument, std::move(message)};
}

}  // namespace twinpath::cli
