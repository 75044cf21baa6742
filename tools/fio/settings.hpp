#pragma once

#include "tools/options/arguments.hpp"
#include "tools/stack/option_table.hpp"

namespace twinpath::fio {

struct EngineOption {
    // As attach has it. fio takes this name too, so a message that names it is right for both.
    stack::Option option;
    std::string name;  // with underscores
    std::string help;
};
const std::vector<EngineOption>& engine_options();

// By attach's names. A flag that is set has an empty value.
using OptionValues = std::map<std::string, std::string>;

struct Settings : stack::Settings {
    static Result<Settings> of_job(const OptionValues& values);

    bool shares_an_address_with(const Settings& other) const;
    // Whether another stack may stand in for this one on other local addresses.
    bool can_move() const;
    // The same paths from the nearest loopback addresses that none of `others` uses.
    Result<Settings> moved_clear_of(std::span<const Settings* const> others) const;

    std::optional<std::string> control_path;
    // What was given, but for the disk. Jobs can share a stack only if this is equal.
    OptionValues stack_options;
};

}  // namespace twinpath::fio
