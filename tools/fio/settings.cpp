#include "tools/fio/settings.hpp"

#include <iterator>
#include <sstream>

#include "tools/options/configuration.hpp"
#include "tools/options/initiator_options.hpp"

namespace twinpath::fio {
namespace {

constexpr uint32_t kLoopbackNetwork = 127;
constexpr uint32_t kSecondOctet = 0x00ff0000;
constexpr uint32_t kSecondOctetStep = 0x00010000;

stack::Settings engine_defaults() {
    return {.log_level = log::Level::warning};
}

stack::Options options_by_attach_names() {
    const stack::Options own{{"control", "SOCKET", "serve 'twinpath status' and 'fault' here"},
                             cli::config_option()};
    return stack::all_options(engine_defaults()) + own;
}

EngineOption for_engine(const stack::Option& option) {
    std::string name = option.name == "path" ? "paths" : option.name;
    std::ranges::replace(name, '-', '_');
    return {option, name,
            option.help + (option.is_repeatable() ? " (a list, separated by spaces)" : "")};
}

// fio keeps only the last value of an option, so one that may be repeated is a list.
std::vector<std::string> items_of(const stack::Option& option, const std::string& value) {
    if (!option.is_repeatable()) {
        return {value};
    }
    std::istringstream list(value);
    return {std::istream_iterator<std::string>(list), {}};
}

// The job's options, and those of the configuration file that it names.
Result<cli::Arguments> arguments_of(const OptionValues& values) {
    cli::Arguments arguments;
    for (const auto& [option, name, help] : engine_options()) {
        const auto given = values.find(option.name);
        if (given == values.end()) {
            continue;
        }
        for (const std::string& item : items_of(option, given->second)) {
            if (item.empty() && !option.is_flag()) {
                return cli::wrong_usage("--" + name + " needs a value");
            }
            arguments.add(option.name, item, "--" + name);
        }
    }
    if (const std::optional<std::string> file = arguments.value("config")) {
        const cli::Command attach{.name = "attach",
                                  .options = options_by_attach_names(),
                                  .ignored_in_config = cli::export_options()};
        TWINPATH_TRY(cli::read_configuration(*file, attach, arguments));
    }
    return arguments;
}

bool names_address(const Settings& settings, const IpAddress& address) {
    return std::ranges::any_of(settings.initiator.paths, [&](const stack::PathSpec& path) {
        return path.local == address || path.portal.address == address;
    });
}

IpAddress next_loopback_network(const IpAddress& address) {
    const uint32_t second_octet = (address.v4() + kSecondOctetStep) & kSecondOctet;
    return IpAddress::from_v4((address.v4() & ~kSecondOctet) | second_octet);
}

}  // namespace

const std::vector<EngineOption>& engine_options() {
    static const std::vector<EngineOption> options = [] {
        std::vector<EngineOption> all;
        std::ranges::transform(options_by_attach_names(), std::back_inserter(all), for_engine);
        return all;
    }();
    return options;
}

Result<Settings> Settings::of_job(const OptionValues& values) {
    const Result<cli::Arguments> arguments = arguments_of(values);
    TWINPATH_TRY(arguments);
    if (!arguments->has("path")) {
        return cli::wrong_usage("give paths=\"[LOCAL_IP,]TARGET_IP ...\" after ioengine");
    }
    Settings settings{engine_defaults(), arguments->value("control"), values};
    settings.stack_options.erase("disk");
    TWINPATH_TRY(settings.read(arguments->values_of(stack::all_options())));
    TWINPATH_TRY(settings.open_state_directory());
    // Jobs are compared by their local addresses.
    stack::follow_routes(settings.initiator.paths, settings.initiator.hcas);
    return settings;
}

bool Settings::shares_an_address_with(const Settings& other) const {
    return std::ranges::any_of(initiator.paths, [&](const stack::PathSpec& path) {
        return std::ranges::count(other.initiator.paths, path.local, &stack::PathSpec::local) > 0;
    });
}

bool Settings::can_move() const {
    const auto is_anonymous_loopback = [](const stack::PathSpec& path) {
        return path.local.is_v4() && path.local.v4() >> 24 == kLoopbackNetwork &&
               !path.settings.initiator_id;
    };
    return initiator.hcas.provider == host::Provider::emulated && !initiator.hcas.capture_file &&
           !control_path && std::ranges::all_of(initiator.paths, is_anonymous_loopback);
}

Result<Settings> Settings::moved_clear_of(std::span<const Settings* const> others) const {
    const auto is_taken = [&](const stack::PathSpec& path) {
        return names_address(*this, path.local) ||
               std::ranges::any_of(others, [&](const Settings* other) {
                   return names_address(*other, path.local);
               });
    };
    Settings moved = *this;
    for (uint32_t step = 0; step < kSecondOctet / kSecondOctetStep; ++step) {
        for (stack::PathSpec& path : moved.initiator.paths) {
            path.follows_route = false;
            path.local = next_loopback_network(path.local);
        }
        if (std::ranges::none_of(moved.initiator.paths, is_taken)) {
            return moved;
        }
    }
    return Error{Errc::exhausted, "at most 256 jobs can name the same paths; use fewer"};
}

}  // namespace twinpath::fio
