#pragma once

#include "mpio/disk/disk.hpp"
#include "tools/host/control.hpp"

namespace twinpath::stack {

// Carries out the words that follow `twinpath reserve`. The reply comes when the target has
// answered, and is JSON for "status".
void handle_reserve(mpio::Disk& disk, std::span<const std::string> words,
                    const host::ControlServer::Reply& reply);

}  // namespace twinpath::stack
