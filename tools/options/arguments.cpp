#include "tools/options/arguments.hpp"

#include <fmt/core.h>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <sstream>

#include "tools/options/configuration.hpp"
#include "transport/io/spelling.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

namespace po = boost::program_options;

constexpr unsigned kHelpWidth = 100;
constexpr unsigned kMinDescriptionWidth = 66;

std::vector<std::string> with_dashes(std::vector<std::string> names) {
    for (std::string& name : names) {
        name.insert(0, "--");
    }
    return names;
}

po::options_description describe(const Options& options) {
    po::options_description description("Options", kHelpWidth, kMinDescriptionWidth);
    for (const Option& option : options) {
        if (option.is_flag()) {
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

std::span<const Arguments::Value> Arguments::all(const std::string& name) const {
    return has(name) ? values_.at(name) : std::span<const Value>();
}

std::vector<std::string> Arguments::values(const std::string& name) const {
    std::vector<std::string> texts;
    std::ranges::transform(all(name), std::back_inserter(texts), &Value::text);
    return texts;
}

std::optional<std::string> Arguments::value(const std::string& name) const {
    return has(name) ? std::optional(all(name).back().text) : std::nullopt;
}

std::vector<stack::OptionValue> Arguments::values_of(const Options& options) const {
    std::vector<Value> given;
    for (const Option& option : options) {
        std::ranges::copy(all(option.name), std::back_inserter(given));
    }
    return given;
}

Result<void> Arguments::apply(const std::string& name,
                              const std::function<Result<void>(std::string_view)>& use) const {
    for (const Value& given : all(name)) {
        if (const Result<void> used = use(given.text); !used) {
            return host::bad_value(given.origin, used.error());
        }
    }
    return {};
}

void Arguments::add(const std::string& name, std::string text, std::string origin) {
    values_[name].push_back({name, std::move(text), std::move(origin)});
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
    } catch (const po::unknown_option& error) {
        const std::string typed = error.get_option_name();
        const std::string hint = did_you_mean(typed, with_dashes(names_of(options)));
        const std::string cause = quoted_text(typed) + " is not an option";
        return hint.empty() ? refuse(cause) : wrong_usage(cause + hint);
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
        if (known != options.end() && !known->is_flag()) {
            if (value.empty() || value.starts_with("--")) {
                return refuse(fmt::format("--{} needs a value", option.string_key));
            }
            if (arguments.has(option.string_key) && !known->is_repeatable()) {
                return refuse(fmt::format("--{} is given twice", option.string_key));
            }
        }
        arguments.add(option.string_key, value, "--" + option.string_key);
    }
    if (const auto path = arguments.value("config"); path && !arguments.has("help")) {
        TWINPATH_TRY(read_configuration(*path, *this, arguments));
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
