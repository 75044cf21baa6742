#pragma once

#include "tools/stack/initiator_host.hpp"
#include "tools/stack/option.hpp"
#include "transport/io/log.hpp"

// The one table of an initiator's options. The command line, configuration files, the fio engine,
// the library and docs/options.md all come from it.
namespace twinpath::stack {

// A command takes whole groups.
enum class OptionGroup { paths, disk, tuning, connection, state, hcas, log };

constexpr Duration kShortestPathTimeout = 5ms;

// What the options set. The values here are their defaults.
struct Settings {
    // Leaves what `values` do not name. An error starts with the origin of the value.
    Result<void> read(std::span<const OptionValue> values);
    // Makes the directory that was named, or the user's own, and gives it to the initiator.
    Result<void> open_state_directory();

    InitiatorOptions initiator;
    Duration connect_timeout = 5s;
    std::optional<std::string> disk;
    log::Level log_level = log::Level::info;
};

// Their help shows the values of `defaults`.
Options all_options(Settings defaults = {});
Options options_of(OptionGroup group);

}  // namespace twinpath::stack
