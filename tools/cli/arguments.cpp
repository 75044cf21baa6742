#include "tools/cli/arguments.hpp"

#include <fmt/core.h>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <sstream>

#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

namespace po = boost::program_options;

constexpr unsigned kHelpWidth = 100;
constexpr unsigned kMinDescriptionWidth = 66;

po::options_description describe(const Options& options) {
    po::options_description description("Options", kHelpWidth, kMinDescriptionWidth);
    for (const Option& option : options) {
        if (option.value_name.empty()) {
            description.add_options()(option.name.c_str(), option.help.c_str());
        } else {
            description.add_options()(option.name.c_str(),
                                      po::value<std::string>()->value_name(option.value_name),
                                      option.help.c_str());
        }
    }
    description.add_options()("help,h", "show this");
    return description;
}

}  // namespace

Options operator+(Options first, const Options& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

std::vector<std::string> Arguments::values(const std::string& name) const {
    return has(name) ? values_.at(name) : std::vector<std::string>{};
}

std::optional<std::string> Arguments::value(const std::string& name) const {
    return has(name) ? std::optional(values_.at(name).back()) : std::nullopt;
}

Result<Arguments> Command::parse(const std::vector<std::string>& words) const {
    const auto refuse = [this](const std::string& cause) {
        return wrong_usage(fmt::format("{}; see 'twinpath {} --help'", cause, name));
    };
    const po::options_description description = describe(options);
    std::vector<po::option> given;
    try {
        // An abbreviation would change its meaning when an option is added.
        const int style =
            po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
        given = po::command_line_parser(words).options(description).style(style).run().options;
    } catch (const po::error& error) {
        return refuse(printable(error.what()));
    }
    Arguments arguments;
    for (const po::option& option : given) {
        const std::string value = option.value.empty() ? "" : option.value.front();
        if (option.string_key.empty()) {
            if (!takes_words) {
                return refuse("unexpected argument " + quoted_text(value));
            }
            arguments.words_.push_back(value);
            continue;
        }
        const auto known = std::ranges::find(options, option.string_key, &Option::name);
        if (known != options.end() && !known->value_name.empty()) {
            if (value.empty() || value.starts_with("--")) {
                return refuse(fmt::format("--{} needs a value", option.string_key));
            }
            if (arguments.has(option.string_key) && !known->value_name.ends_with("...")) {
                return refuse(fmt::format("--{} is given twice", option.string_key));
            }
        }
        arguments.values_[option.string_key].push_back(value);
    }
    return arguments;
}

std::string Command::help() const {
    std::ostringstream text;
    text << summary << ".\n\nUsage: twinpath " << name << " " << usage << "\n\n";
    if (!details.empty()) {
        text << details << "\n\n";
    }
    text << describe(options) << "\nExample:\n  " << example << "\n";
    return text.str();
}

}  // namespace twinpath::cli
