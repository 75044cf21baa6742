#include "tools/options/export_options.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "tools/host/directories.hpp"
#include "tools/stack/specs.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {
namespace {

Result<std::string> parse_file_system(std::string_view text) {
    constexpr std::array<std::string_view, 2> kNames{"ext4", "xfs"};
    TWINPATH_TRY(find_choice(text, kNames, "a file system that can be made"));
    return lower_case(text);
}

// Keeps "..", since where that leads depends on the links before it.
Result<std::string> parse_export_path(std::string_view text) {
    std::error_code error;
    const std::filesystem::path absolute = std::filesystem::absolute(text, error);
    if (error) {
        return system_error(error.value(), "cannot tell where " + quoted_text(text) + " is",
                            "give an absolute path");
    }
    std::filesystem::path tidy;
    for (const std::filesystem::path& part : absolute) {
        if (!part.empty() && part != ".") {
            tidy /= part;
        }
    }
    return tidy.string();
}

// `dashes` is how the other keys are written where these were given.
Result<void> check_combination(const Arguments& keys, bool is_read_only, std::string_view dashes) {
    const auto refuse = [&](const std::string& name, std::string_view cause) {
        return wrong_usage(keys.origin(name) + " " + fmt::format(fmt::runtime(cause), dashes));
    };
    for (const std::string name : {"block", "mount", "mkfs"}) {
        if (keys.has(name) && keys.has("file")) {
            return refuse(name, "does not go with {}file; leave one out");
        }
    }
    for (const std::string name : {"mkfs", "mount-options"}) {
        if (keys.has(name) && !keys.has("mount")) {
            return refuse(name, "goes with {}mount DIR");
        }
    }
    for (const std::string name : {"shared", "take-over"}) {
        if (keys.has(name) && !keys.has("block") && !keys.has("mount") && !keys.has("file")) {
            return refuse(name, "goes with {0}block, {0}mount DIR or {0}file PATH");
        }
    }
    if (keys.has("take-over") && is_read_only) {
        return wrong_usage("a --read-only disk takes nothing over; leave one out");
    }
    if (keys.has("overwrite") && !keys.has("mkfs")) {
        return refuse("overwrite", "goes with {}mkfs");
    }
    if (keys.has("mkfs") && is_read_only) {
        return refuse("mkfs", "cannot format a {}read-only disk; leave one out");
    }
    return {};
}

Result<daemon::ExportSpec> read_export_keys(const Arguments& keys, exports::BlockDriver driver) {
    daemon::ExportSpec spec{.disk = keys.value("disk").value_or(""),
                            .block = keys.has("block"),
                            .mount_options = keys.value("mount-options").value_or(""),
                            .overwrite = keys.has("overwrite"),
                            .is_shared = keys.has("shared"),
                            .takes_over = keys.has("take-over"),
                            .block_driver = driver};
    TWINPATH_TRY(keys.read("file", parse_export_path, spec.file));
    TWINPATH_TRY(keys.read("mount", parse_export_path, spec.mount_dir));
    TWINPATH_TRY(keys.read("mkfs", parse_file_system, spec.mkfs));
    TWINPATH_TRY(keys.read("block-driver", exports::parse_block_driver, spec.block_driver));
    return spec;
}

bool is_read_only_disk(const Arguments& arguments, const std::string& disk) {
    return arguments.has("read-only") ||
           std::ranges::any_of(arguments.values("disk-settings"), [&](const std::string& text) {
               const Result<mpio::DiskSettings> settings = stack::parse_disk_settings(text);
               return settings && settings->name == disk && settings->read_only;
           });
}

// The disks and paths that exports have taken, and where each did.
class TakenByExports {
public:
    Result<void> take(const daemon::ExportSpec& spec, const Arguments& keys) {
        if (const Result<std::string> disk = stack::parse_disk_name(spec.disk)) {
            TWINPATH_TRY(take_one(*disk, keys.origin("disk")));
        }
        if (spec.mount_dir) {
            TWINPATH_TRY(take_one(host::absolute_path(*spec.mount_dir), keys.origin("mount")));
        }
        if (spec.file) {
            TWINPATH_TRY(take_one(host::absolute_path(*spec.file), keys.origin("file")));
        }
        return {};
    }

private:
    Result<void> take_one(const std::string& name, const std::string& origin) {
        const auto [first, is_first] = origins_.emplace(name, origin);
        if (!is_first) {
            return wrong_usage(fmt::format("{}: {} is in another export already ({}); keep one",
                                           origin, quoted_text(name), first->second));
        }
        return {};
    }

    std::map<std::string, std::string> origins_;
};

}  // namespace

Result<daemon::ExportSpec> read_export_spec(const Arguments& arguments) {
    Result<daemon::ExportSpec> spec = read_export_keys(arguments, exports::BlockDriver::automatic);
    TWINPATH_TRY(spec);
    TWINPATH_TRY(check_combination(arguments, arguments.has("read-only"), "--"));
    return spec;
}

Result<std::vector<daemon::ExportSpec>> read_listed_exports(const Arguments& arguments) {
    const Result<daemon::ExportSpec> top = read_export_spec(arguments);
    TWINPATH_TRY(top);
    TakenByExports taken;
    if (top->is_wanted()) {
        TWINPATH_TRY(taken.take(*top, arguments));
    }
    std::vector<daemon::ExportSpec> listed;
    for (const Arguments& keys : arguments.listed_exports()) {
        const Result<daemon::ExportSpec> spec = read_export_keys(keys, top->block_driver);
        TWINPATH_TRY(spec);
        TWINPATH_TRY(check_combination(keys, is_read_only_disk(arguments, spec->disk), ""));
        if (!spec->is_wanted()) {
            return wrong_usage(keys.origin("block-driver") + " goes with block or mount DIR");
        }
        TWINPATH_TRY(taken.take(*spec, keys));
        listed.push_back(*spec);
    }
    return listed;
}

}  // namespace twinpath::cli
