#pragma once

#include <vector>

#include "transport/io/result.hpp"

// What `twinpath doctor` finds.
namespace twinpath::monitor {

// A warning is about something that only some uses need.
enum class Health { ok, skipped, warning, failure };

struct Finding {
    // An error's message is its cause, a semicolon, and the next step.
    static Finding of(std::string check, Health health, const Error& error);

    std::string check;
    Health health = Health::ok;
    std::string detail;
    std::string advice;
};

// Tries each thing, where it can, instead of reading a setting. Sends no packet.
std::vector<Finding> check_machine();

std::string findings_text(const std::vector<Finding>& findings, bool in_colour);
std::string findings_json(const std::vector<Finding>& findings);

}  // namespace twinpath::monitor
