#pragma once

#include <optional>

#include "tools/lab/scenario.hpp"

namespace twinpath::lab {

// What there is to break.
struct Rig {
    // Why this fault cannot be injected, if it cannot.
    Result<void> admits(const Fault& fault) const;

    size_t hcas = 0;
    bool has_emulated_hcas = true;
    bool has_disk = true;  // and so a target, and paths to take away
    bool has_target_control = false;
    bool has_target_process = false;
    std::optional<uint32_t> target_luns;  // if known
    std::optional<uint32_t> target_ports;
};

// Refuses a scenario that needs what the rig lacks. Where a step has a choice, it only drops the
// faults that the rig does not admit, and returns how many.
Result<size_t> fit_to_rig(Scenario& scenario, const Rig& rig);
// Tells of those in the log.
Result<void> fit_to_rig_and_warn(Scenario& scenario, const Rig& rig);

}  // namespace twinpath::lab
