#pragma once

#include "tools/options/arguments.hpp"
#include "tools/stack/initiator_host.hpp"
#include "transport/io/log.hpp"

namespace twinpath::fio {

// The engine's options, spelt as fio takes them. They are attach's, with underscores.
const cli::Options& engine_options();

// By the names of engine_options(). A flag that is set has an empty value.
using OptionValues = std::map<std::string, std::string>;

// A message that names attach's options, reworded to name the engine's.
std::string in_engine_terms(std::string_view message);

struct Settings {
    static Result<Settings> read(const OptionValues& values);

    bool shares_an_address_with(const Settings& other) const;
    // Whether another stack may stand in for this one on other local addresses.
    bool can_move() const;
    // The same paths from the nearest loopback addresses that none of `others` uses.
    Result<Settings> moved_clear_of(std::span<const Settings* const> others) const;

    stack::InitiatorOptions initiator;
    Duration connect_timeout{};
    std::optional<std::string> control_path;
    std::optional<std::string> disk;
    log::Level log_level = log::Level::warning;
    // What was given, but for the disk. Jobs can share a stack only if this is equal.
    OptionValues stack_options;
};

}  // namespace twinpath::fio
