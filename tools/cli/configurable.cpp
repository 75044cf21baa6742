#include "tools/cli/configurable.hpp"

#include <fmt/core.h>

#include "tools/cli/attachment_options.hpp"
#include "tools/cli/report_guard.hpp"
#include "tools/cli/target_command.hpp"
#include "tools/host/reexec.hpp"
#include "tools/options/configuration.hpp"
#include "tools/options/export_options.hpp"
#include "tools/options/foreground.hpp"
#include "tools/options/initiator_options.hpp"

namespace twinpath::cli {
namespace {

// All that can be told without opening an address or a disk.
Result<void> check_values(const std::string& command, const Arguments& arguments) {
    if (command == "target") {
        TWINPATH_TRY(check_target_options(arguments));
    } else {
        TWINPATH_TRY(read_tuning(arguments));
        TWINPATH_TRY(read_connect_timeout(arguments));
        TWINPATH_TRY(read_listed_exports(arguments));
        TWINPATH_TRY(read_scenario_options(arguments));
    }
    if (command == "attach") {
        TWINPATH_TRY(read_paths(arguments));
    }
    TWINPATH_TRY(read_hca_options(arguments));
    TWINPATH_TRY(read_log_level(arguments, log::Level::info));
    return {};
}

}  // namespace

Command configurable(Command command) {
    command.options.push_back(config_option());
    command.options.push_back(
        {"print-config", "", "only check the options, and print them as such a file"});
    command.run = [plain = command](const Arguments& arguments) -> Result<int> {
        if (!arguments.has("print-config")) {
            host::note_options_in_use(configuration_text(plain, arguments));
            return run_guarding_reports(arguments, [&]() -> Result<int> {
                // The target that lab starts could not name the line of a bad value.
                TWINPATH_TRY(read_luns(arguments));
                return plain.run(arguments);
            });
        }
        TWINPATH_TRY(read_luns(arguments));
        TWINPATH_TRY(check_values(plain.name, arguments));
        fmt::print("{}", configuration_text(plain, arguments));
        return 0;
    };
    return command;
}

}  // namespace twinpath::cli
