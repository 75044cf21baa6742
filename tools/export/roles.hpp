#pragma once

#include <optional>
#include <string_view>

#include "tools/export/block/helper_process.hpp"
#include "tools/export/helper/jobs.hpp"
#include "tools/export/keeper/keeper.hpp"
#include "tools/export/keeper/protocol.hpp"

namespace twinpath::exports {

// A program that exports disks runs itself again as a helper or a keeper, so its main() must call
// this first. Gives the exit status if this process was one.
inline std::optional<int> play_role(std::string_view name_of_process) {
    if (name_of_process == HelperProcess::kName) {
        run_helper();
    }
    return name_of_process == keeper::kName ? std::optional(run_keeper()) : std::nullopt;
}

}  // namespace twinpath::exports
