#include "tools/options/initiator_options.hpp"

#include "tools/options/export_options.hpp"

namespace twinpath::cli {

Result<stack::Settings> read_settings(const Arguments& arguments, const Options& options) {
    stack::Settings settings;
    TWINPATH_TRY(settings.read(arguments.values_of(options)));
    return settings;
}

Options path_options() {
    return stack::options_of(stack::OptionGroup::paths);
}

Result<std::vector<stack::PathSpec>> read_paths(const Arguments& arguments) {
    if (!arguments.has("path")) {
        return wrong_usage("give --path [LOCAL_IP,]TARGET_IP, up to 256 times");
    }
    const Result<stack::Settings> settings = read_settings(arguments, path_options());
    TWINPATH_TRY(settings);
    return settings->initiator.paths;
}

Options connection_options() {
    return stack::options_of(stack::OptionGroup::connection);
}

Options tuning_options() {
    return stack::options_of(stack::OptionGroup::tuning);
}

Result<mpio::Options> read_tuning(const Arguments& arguments) {
    const auto settings = read_settings(arguments, tuning_options() + connection_options());
    TWINPATH_TRY(settings);
    return settings->initiator.multipath;
}

Result<Duration> read_connect_timeout(const Arguments& arguments) {
    const Result<stack::Settings> settings = read_settings(arguments, connection_options());
    TWINPATH_TRY(settings);
    return settings->connect_timeout;
}

Options export_options() {
    return Options{{"nbd", "SOCKET",
                    "serve the chosen disk by NBD, and every disk under its WWID and LUN"}} +
           export_spec_options() +
           Options{{"run", "CMD",
                    "run a shell command once the disk is ready, then stop with its status"}};
}

}  // namespace twinpath::cli
