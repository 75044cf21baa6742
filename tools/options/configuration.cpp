#include "tools/options/configuration.hpp"

#include <fmt/core.h>

#include "tools/common/config_file.hpp"
#include "tools/host/directories.hpp"
#include "tools/options/export_options.hpp"
#include "tools/stack/option_table.hpp"
#include "tools/target/host/lun_spec.hpp"
#include "transport/io/files.hpp"
#include "transport/io/spelling.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {
namespace {

using tools::ConfigEntry;
using tools::ConfigSection;

// A section is another way to write values of one option: its keys become ",key=value".
struct SectionKind {
    std::string name;
    std::string option;
    Options keys;
    std::function<Result<void>(const std::string& value)> check;
    Options export_keys;  // these stay apart, in Arguments::listed_exports()
};

template <typename T>
Result<void> outcome_of(const Result<T>& result) {
    TWINPATH_TRY(result);
    return {};
}

Options named(Options options, std::initializer_list<std::string_view> names) {
    std::erase_if(
        options, [&](const Option& option) { return std::ranges::count(names, option.name) == 0; });
    assert(options.size() == names.size());
    return options;
}

const std::vector<SectionKind>& section_kinds() {
    static const std::vector<SectionKind> kinds{
        {"target",
         "path",
         {{"path", "PATH..."}, {"target-id", "ID"}, {"priority", "N"}, {"weight", "N"}},
         [](const std::string& value) { return outcome_of(stack::PathSpec::parse(value)); }},
        {"disk", "disk-settings",
         named(stack::all_options(), {"policy", "no-path-timeout", "read-only"}) +
             Options{{"one-medium"}},
         [](const std::string& value) { return outcome_of(stack::parse_disk_settings(value)); },
         named(export_spec_options(),
               {"block", "block-driver", "file", "mount", "mount-options", "mkfs", "shared"})},
        {"lun",
         "lun",
         {{"size", "SIZE"},
          {"block-size", "N"},
          {"read-only", ""},
          {"wwid", "WWID"},
          {"number", "N"},
          {"allow", "IP|ID..."}},
         [](const std::string& value) { return outcome_of(target::LunSpec::parse(value, {})); }}};
    return kinds;
}

// To format a disk whatever it holds, or take it from whoever has it, is never meant for every
// start.
bool is_for_command_line(const std::string& name) {
    return name == "config" || name == "print-config" || name == "overwrite" || name == "take-over";
}

const Option* find_option(const Options& options, const std::string& name) {
    const auto found = std::ranges::find(options, name, &Option::name);
    return found == options.end() ? nullptr : &*found;
}

class ConfigReader {
public:
    ConfigReader(const std::string& path, const Command& command, Arguments& arguments)
        : file_name_(printable(path)),
          command_(command),
          known_(command.options + command.ignored_in_config),
          command_line_(arguments),
          arguments_(arguments) {}

    Result<void> read(std::string_view bytes) {
        const Result<tools::ConfigFile> file = tools::ConfigFile::parse(bytes);
        if (!file) {
            return wrong_usage(file_name_ + ", " + file.error().message);
        }
        TWINPATH_TRY(read_options(file->entries));
        for (const ConfigSection& section : file->sections) {
            TWINPATH_TRY(read_section(section));
        }
        return {};
    }

private:
    std::string place(size_t line) const { return fmt::format("{}, line {}", file_name_, line); }

    Error refuse(size_t line, const std::string& cause) const {
        return wrong_usage(place(line) + ": " + cause);
    }

    Error refuse_value(const ConfigEntry& entry, const Error& error) const {
        return host::bad_value(place(entry.line) + ": " + entry.key, error);
    }

    Error refuse_key(const ConfigEntry& entry, const Options& keys,
                     const std::string& owner) const {
        const std::string hint = did_you_mean(entry.key, names_of(keys));
        return refuse(
            entry.line,
            fmt::format("{} is not a setting of {}{}", quoted_text(entry.key), owner,
                        hint.empty() ? "; see 'twinpath " + command_.name + " --help'" : hint));
    }

    // Leaves out flags that are off, and gives the others no value.
    Result<std::vector<ConfigEntry>> checked(const std::vector<ConfigEntry>& entries,
                                             const Options& keys, const std::string& owner) const {
        std::vector<ConfigEntry> kept;
        std::map<std::string, size_t> first_lines;
        for (const ConfigEntry& entry : entries) {
            const Option* option = find_option(keys, entry.key);
            if (option == nullptr) {
                return refuse_key(entry, keys, owner);
            }
            const auto [first, is_first] = first_lines.emplace(entry.key, entry.line);
            if (!is_first && !option->is_repeatable()) {
                return refuse(entry.line, fmt::format("{} is already set on line {}; keep one",
                                                      entry.key, first->second));
            }
            if (!option->is_flag()) {
                if (entry.value.value_or("").empty()) {
                    return refuse(entry.line, fmt::format("{0} needs a value; write {0} = {1}",
                                                          entry.key, option->value_name));
                }
                kept.push_back(entry);
                continue;
            }
            const Result<bool> is_on = host::parse_switch(entry.value.value_or("yes"));
            if (!is_on) {
                return refuse_value(entry, is_on.error());
            }
            if (*is_on) {
                kept.push_back({entry.key, std::nullopt, entry.line});
            }
        }
        return kept;
    }

    void add(const std::string& name, const std::string& value, size_t line) {
        if (!command_line_.has(name) && find_option(command_.options, name) != nullptr) {
            arguments_.add(name, value, place(line) + ": " + name);
        }
    }

    Result<void> check_fit_for_file(const ConfigEntry& entry) const {
        if (is_for_command_line(entry.key)) {
            return refuse(entry.line,
                          fmt::format("{0} cannot be set in a file; give --{0} on the command line",
                                      entry.key));
        }
        return {};
    }

    Result<void> read_options(const std::vector<ConfigEntry>& all) {
        const auto entries = checked(all, known_, command_.name);
        TWINPATH_TRY(entries);
        for (const ConfigEntry& entry : *entries) {
            TWINPATH_TRY(check_fit_for_file(entry));
            add(entry.key, entry.value.value_or(""), entry.line);
        }
        return {};
    }

    Result<const SectionKind*> kind_of(const ConfigSection& section) const {
        std::vector<const SectionKind*> kinds;
        std::vector<std::string_view> names;
        for (const SectionKind& kind : section_kinds()) {
            if (find_option(known_, kind.option) != nullptr) {
                kinds.push_back(&kind);
                names.emplace_back(kind.name);
            }
        }
        const Result<size_t> chosen =
            find_choice(section.kind, names, "a kind of section for " + command_.name);
        if (!chosen) {
            return refuse(section.line, chosen.error().message);
        }
        return kinds[*chosen];
    }

    // What the section's values start with: a target's paths, or else the name in its heading.
    Result<std::vector<ConfigEntry>> subjects_of(const ConfigSection& section,
                                                 const SectionKind& kind) const {
        std::vector<ConfigEntry> subjects;
        if (find_option(kind.keys, kind.option) == nullptr) {
            if (section.name.empty()) {
                return refuse(section.line,
                              fmt::format("say which {0} this is, as in [{0} NAME]", kind.name));
            }
            subjects.push_back({kind.name, section.name, section.line});
        }
        std::ranges::copy_if(section.entries, std::back_inserter(subjects),
                             [&](const ConfigEntry& entry) { return entry.key == kind.option; });
        if (subjects.empty()) {
            return refuse(section.line,
                          fmt::format("this {} has no {}; give it one", kind.name, kind.option));
        }
        return subjects;
    }

    Result<void> read_section(const ConfigSection& section) {
        const Result<const SectionKind*> found = kind_of(section);
        TWINPATH_TRY(found);
        const SectionKind& kind = **found;
        const Options keys = kind.keys + kind.export_keys;
        for (const ConfigEntry& entry : section.entries) {
            if (find_option(keys, entry.key) == nullptr &&
                find_option(known_, entry.key) != nullptr) {
                TWINPATH_TRY(check_fit_for_file(entry));
                return refuse(
                    entry.line,
                    fmt::format("{} cannot be set for one {}; move it above the first section",
                                entry.key, kind.name));
            }
        }
        auto entries = checked(section.entries, keys, "a " + kind.name);
        TWINPATH_TRY(entries);
        const auto exported = std::ranges::stable_partition(
            *entries,
            [&](const ConfigEntry& entry) { return find_option(kind.keys, entry.key) != nullptr; });
        const std::vector export_entries(exported.begin(), exported.end());
        entries->erase(exported.begin(), exported.end());
        const auto subjects = subjects_of(section, kind);
        TWINPATH_TRY(subjects);
        for (const ConfigEntry& subject : *subjects) {
            const Result<std::string> value = with_settings(subject, *entries, kind);
            TWINPATH_TRY(value);
            if (export_entries.empty() || value->find(',') != std::string::npos) {
                add(kind.option, *value, subject.line);
            }
            if (!export_entries.empty()) {
                list_export(stack::parse_disk_settings(*value)->name, section.line, export_entries);
            }
            for (const ConfigEntry& entry : *entries) {
                if (entry.key == "read-only" || entry.key == "allow") {
                    TWINPATH_TRY(keep_restriction(subject, entry.key, kind));
                }
            }
        }
        return {};
    }

    // An export on the command line replaces those of the sections.
    void list_export(const std::string& disk, size_t line,
                     const std::vector<ConfigEntry>& entries) {
        if (command_line_.has("block") || command_line_.has("file") || command_line_.has("mount")) {
            return;
        }
        Arguments keys;
        keys.add("disk", disk, place(line) + ": disk");
        for (const ConfigEntry& entry : entries) {
            const std::string value =
                command_line_.value(entry.key).value_or(entry.value.value_or(""));
            keys.add(entry.key, value, place(entry.line) + ": " + entry.key);
        }
        arguments_.list_export(std::move(keys));
    }

    // The command line replaces sections, but does not open a disk up by saying nothing.
    Result<void> keep_restriction(const ConfigEntry& subject, const std::string& key,
                                  const SectionKind& kind) {
        if (kind.name == "disk" && command_line_.has(kind.option)) {
            arguments_.add(kind.option, *subject.value + ",read-only", place(subject.line));
            return {};
        }
        const bool is_list = key == "allow";
        for (const std::string& given : command_line_.values(kind.option)) {
            const std::string file = given.substr(0, given.find(','));
            if (host::absolute_path(file) == host::absolute_path(*subject.value) &&
                lower_case(given).find(key, file.size()) == std::string::npos &&
                (is_list || !arguments_.has(key))) {
                return refuse(subject.line,
                              fmt::format("{} is {} here, but not in --lun; add ,{} there, or "
                                          "change this file",
                                          quoted_text(file), is_list ? "for some hosts only" : key,
                                          is_list ? "allow=IP|ID" : key));
            }
        }
        return {};
    }

    // Checks after each step, so that an error has the line that caused it.
    Result<std::string> with_settings(const ConfigEntry& subject,
                                      const std::vector<ConfigEntry>& entries,
                                      const SectionKind& kind) const {
        std::string value = *subject.value;
        if (const Result<void> valid = kind.check(value); !valid) {
            return refuse_value(subject, valid.error());
        }
        for (const ConfigEntry& entry : entries) {
            if (entry.value && entry.key != kind.option &&
                entry.value->find(',') != std::string::npos) {
                return refuse_value(entry,
                                    wrong_usage(quoted_text(*entry.value) +
                                                " will not do; give one value, with no comma"));
            }
            const std::string setting = "," + entry.key + (entry.value ? "=" + *entry.value : "");
            // The target's --allow is another list than a LUN's.
            const bool is_overridden =
                entry.key != "allow" &&
                (command_line_.has(entry.key) || host::has_setting(*subject.value, entry.key));
            if (entry.key == kind.option) {
                continue;
            }
            if (const Result<void> valid = kind.check(value + setting); !valid) {
                return refuse_value(entry, valid.error());
            }
            value += is_overridden ? "" : setting;
        }
        return value;
    }

    std::string file_name_;
    const Command& command_;
    Options known_;
    Arguments command_line_;
    Arguments& arguments_;
};

// In quotes where the file would otherwise read it as something else.
std::string as_config_value(const std::string& value) {
    const auto file = tools::ConfigFile::parse("key = " + value);
    if (file && file->entries.front().value == value) {
        return value;
    }
    const char quote = value.find('"') == std::string::npos ? '"' : '\'';
    return quote + value + quote;
}

std::string settings_text(const Options& options, const Arguments& arguments) {
    std::string text;
    for (const Option& option : options) {
        if (is_for_command_line(option.name)) {
            continue;
        }
        for (const std::string& value : arguments.values(option.name)) {
            text += fmt::format("{} = {}\n", option.name,
                                option.is_flag() ? "yes" : printable(as_config_value(value)));
        }
    }
    return text;
}

}  // namespace

Option config_option() {
    return {"config", "FILE", "read options from this file; the command line wins"};
}

Result<void> read_configuration(const std::string& path, const Command& command,
                                Arguments& arguments) {
    const Result<std::string> bytes = read_file(
        path, tools::kMaxConfigSize, "cannot read " + quoted_text(path), "correct --config");
    TWINPATH_TRY(bytes);
    return ConfigReader(path, command, arguments).read(*bytes);
}

std::string configuration_text(const Command& command, const Arguments& arguments) {
    std::string text = settings_text(command.options, arguments);
    const SectionKind& disk = *std::ranges::find(section_kinds(), "disk", &SectionKind::name);
    for (const Arguments& keys : arguments.listed_exports()) {
        text += fmt::format("\n[disk {}]\n{}", *keys.value("disk"),
                            settings_text(disk.export_keys, keys));
    }
    return text;
}

}  // namespace twinpath::cli
