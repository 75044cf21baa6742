#include "tools/fio/settings.hpp"

#include <sstream>

#include "tools/host/directories.hpp"
#include "tools/options/configuration.hpp"
#include "tools/options/foreground.hpp"
#include "tools/options/initiator_options.hpp"

namespace twinpath::fio {
namespace {

constexpr uint32_t kLoopbackNetwork = 127;
constexpr uint32_t kSecondOctet = 0x00ff0000;
constexpr uint32_t kSecondOctetStep = 0x00010000;

const cli::Command& engine_command() {
    static const cli::Options own{
        {"disk", "LUN|WWID", "the disk (default: the lowest LUN)"},
        {"state-dir", "DIR", "where to note what the next run must fence"},
        {"control", "SOCKET", "serve 'twinpath status' and 'fault' here"},
        cli::config_option()};
    static const cli::Command command{.name = "attach",
                                      .options = cli::path_options() + cli::tuning_options() +
                                                 cli::connection_options() +
                                                 cli::Foreground::options() + own,
                                      .ignored_in_config = cli::export_options()};
    return command;
}

std::string engine_name(std::string name) {
    std::ranges::replace(name, '-', '_');
    return name == "path" ? "paths" : name;
}

std::vector<std::string> command_line(const OptionValues& values) {
    std::vector<std::string> words;
    for (const cli::Option& option : engine_command().options) {
        const auto given = values.find(engine_name(option.name));
        if (given == values.end()) {
            continue;
        }
        const std::string flag = "--" + option.name;
        if (option.is_flag()) {
            words.push_back(flag);
        } else if (option.is_repeatable()) {
            // fio keeps only the last value of an option.
            std::istringstream list(given->second);
            for (std::string item; list >> item;) {
                words.insert(words.end(), {flag, item});
            }
        } else {
            words.insert(words.end(), {flag, given->second});
        }
    }
    return words;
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

const cli::Options& engine_options() {
    static const cli::Options options = [] {
        cli::Options renamed = engine_command().options;
        for (cli::Option& option : renamed) {
            option.name = engine_name(option.name);
            option.help = in_engine_terms(option.help);
            option.help += option.is_repeatable() ? " (a list, separated by spaces)" : "";
        }
        return renamed;
    }();
    return options;
}

std::string in_engine_terms(std::string_view message) {
    std::string reworded;
    for (size_t start = message.find("--"); start != std::string_view::npos;
         start = message.find("--")) {
        const size_t end = message.find_first_not_of("abcdefghijklmnopqrstuvwxyz-", start);
        const std::string_view flag = message.substr(start, end - start);
        const std::string name(flag.substr(2));
        const bool is_ours =
            std::ranges::count(engine_command().options, name, &cli::Option::name) > 0;
        reworded += message.substr(0, start);
        reworded += "--" + (is_ours ? engine_name(name) : name);
        message.remove_prefix(start + flag.size());
    }
    return reworded.append(message);
}

Result<Settings> Settings::read(const OptionValues& values) {
    const Result<cli::Arguments> arguments = engine_command().parse(command_line(values));
    TWINPATH_TRY(arguments);
    if (!arguments->has("path")) {
        return cli::wrong_usage("give paths=\"[LOCAL_IP,]TARGET_IP ...\" after ioengine");
    }
    Settings settings{.control_path = arguments->value("control"),
                      .disk = arguments->value("disk"),
                      .stack_options = values};
    settings.stack_options.erase("disk");
    TWINPATH_ASSIGN(settings.initiator.paths, cli::read_paths(*arguments));
    TWINPATH_ASSIGN(settings.initiator.multipath, cli::read_tuning(*arguments));
    TWINPATH_ASSIGN(settings.initiator.hcas, cli::read_hca_options(*arguments));
    // Jobs are compared by their local addresses.
    stack::follow_routes(settings.initiator.paths, settings.initiator.hcas);
    TWINPATH_ASSIGN(settings.connect_timeout, cli::read_connect_timeout(*arguments));
    TWINPATH_ASSIGN(settings.log_level, cli::read_log_level(*arguments, settings.log_level));
    const std::optional<std::string> state_dir = arguments->value("state-dir");
    TWINPATH_ASSIGN(settings.initiator.state_directory,
                    state_dir ? host::private_directory(*state_dir) : host::state_directory());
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
