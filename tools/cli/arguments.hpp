#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "transport/io/result.hpp"

namespace twinpath::cli {

struct Option {
    std::string name;
    std::string value_name;  // empty for a flag; ends in "..." if it may be repeated
    std::string help;
};
using Options = std::vector<Option>;

Options operator+(Options first, const Options& second);

// A command line that has been checked against a command's options.
class Arguments {
public:
    bool has(const std::string& name) const { return values_.contains(name); }
    std::vector<std::string> values(const std::string& name) const;
    std::optional<std::string> value(const std::string& name) const;
    // What is not an option.
    const std::vector<std::string>& words() const { return words_; }

    // Leaves `result` as it is if the option is not given. An error names the option.
    template <typename Parse, typename T>
    Result<void> read(const std::string& name, const Parse& parse, T& result) const {
        return for_each(name, parse, [&](auto parsed) { result = std::move(parsed); });
    }

    template <typename Parse, typename Take>
    Result<void> for_each(const std::string& name, const Parse& parse, const Take& take) const {
        for (const std::string& text : values(name)) {
            auto parsed = parse(text);
            if (!parsed) {
                return Error{Errc::invalid_argument, "--" + name + ": " + parsed.error().message};
            }
            take(*std::move(parsed));
        }
        return {};
    }

private:
    friend struct Command;

    std::map<std::string, std::vector<std::string>> values_;
    std::vector<std::string> words_;
};

struct Command {
    // Every command also takes --help.
    Result<Arguments> parse(const std::vector<std::string>& words) const;
    std::string help() const;

    std::string name;
    std::string summary;
    std::string usage;  // what follows the name
    std::string details;
    std::string example;
    Options options;
    bool takes_words = false;
    // Gives the exit status. An error of the kind Errc::invalid_argument is wrong usage.
    std::function<Result<int>(const Arguments&)> run;
};

inline Error wrong_usage(std::string message) {
    return {Errc::invalid_argument, std::move(message)};
}

}  // namespace twinpath::cli
