#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>

#include "tools/cli/commands.hpp"
#include "tools/cli/control_commands.hpp"
#include "tools/daemon/requests.hpp"
#include "tools/options/export_options.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

// Formatting a disk, and writing out all that the kernel has cached, can take long.
constexpr Duration kExportTimeout = 10min;

Result<void> allow_only(const Arguments& arguments, const std::set<std::string>& allowed) {
    for (const Option& option : export_command().options) {
        if (arguments.has(option.name) && option.name != "control" &&
            !allowed.contains(option.name)) {
            return wrong_usage(fmt::format("--{} does not go with 'export {}'; leave it out",
                                           option.name, arguments.words().front()));
        }
    }
    return {};
}

Result<daemon::Request> read_export_request(const Arguments& arguments) {
    const std::string action = arguments.words().size() == 1 ? arguments.words().front() : "";
    if (action == "list") {
        TWINPATH_TRY(allow_only(arguments, {"json"}));
        return daemon::ListExports{};
    }
    if (action == "remove") {
        TWINPATH_TRY(allow_only(arguments, {"disk", "force"}));
        if (!arguments.has("disk")) {
            return wrong_usage("say which export to remove: --disk LUN|WWID");
        }
        return daemon::RemoveExport{*arguments.value("disk"), arguments.has("force")};
    }
    if (action != "add") {
        return wrong_usage("usage: twinpath export add|remove|list [OPTION]...");
    }
    std::set<std::string> keys;
    for (const Option& option : export_spec_options()) {
        keys.insert(option.name);
    }
    TWINPATH_TRY(allow_only(arguments, keys));
    const Result<daemon::ExportSpec> spec = read_export_spec(arguments);
    TWINPATH_TRY(spec);
    if (!spec->is_wanted()) {
        return wrong_usage("say how to export the disk: --block, --mount DIR or --file PATH");
    }
    return daemon::AddExport{*spec};
}

std::string export_table(const std::string& json) {
    const auto cell = [](const nlohmann::json& value) {
        return value.is_null()     ? "-"
               : value.is_string() ? printable(value.get<std::string>())
                                   : value.dump();
    };
    constexpr const char* kRow = "{:<5} {:<37} {:<9} {:<13} {}\n";
    std::string table = fmt::format(kRow, "LUN", "WWID", "STATE", "DEVICE", "PLACE");
    const nlohmann::json list = nlohmann::json::parse(json);
    for (const nlohmann::json& row : list.at("exports")) {
        table += fmt::format(kRow, cell(row.at("lun")), cell(row.at("wwid")), cell(row.at("state")),
                             cell(row.at("device")),
                             cell(row.at(row.at("file").is_null() ? "mount" : "file")));
    }
    return table;
}

Result<int> run_export(const Arguments& arguments) {
    const Result<daemon::Request> request = read_export_request(arguments);
    TWINPATH_TRY(request);
    const Result<std::string> reply =
        ask_running_process(arguments, daemon::encode(*request), kExportTimeout);
    TWINPATH_TRY(reply);
    const bool is_table =
        std::holds_alternative<daemon::ListExports>(*request) && !arguments.has("json");
    fmt::print("{}", is_table ? export_table(*reply) : *reply);
    return 0;
}

}  // namespace

Command export_command() {
    const Options own{
        {"force", "", "with remove: never refuse; data that cannot be written is lost"},
        {"json", "", "with list: print JSON"},
        whom_to_ask_option()};
    return {.name = "export",
            .summary = "Add, remove or list the devices, mounts and files of a running attach",
            .usage = "add|remove|list [OPTION]...",
            .details = R"(Actions:
  add --disk LUN|WWID --block|--mount DIR|--file PATH   prints the device, if there is one
  remove --disk LUN|WWID [--force]                      refuses as detach does
  list [--json])",
            .example = "twinpath export add --disk 1 --mount /srv/wal --mkfs xfs",
            .options = export_spec_options() + own,
            .takes_words = true,
            .run = run_export};
}

}  // namespace twinpath::cli
