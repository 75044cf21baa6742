#pragma once

namespace twinpath::exports {

// The name that fuse2fs takes once the guard is at work in it.
constexpr const char* kGuardedFuse2fsName = "fuse2fs+guard";

}  // namespace twinpath::exports
