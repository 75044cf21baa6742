#pragma once

#include "tools/daemon/wishes.hpp"

namespace twinpath::daemon {

// {"exports": [{"wwid", "lun", "state", "device", "mount", "file"}]}, with null for what an export
// does not have.
std::string export_list_json(const Registry& registry, const Wishes& wishes);

}  // namespace twinpath::daemon
