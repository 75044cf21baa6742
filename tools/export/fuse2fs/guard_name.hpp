#pragma once

namespace twinpath::exports {

// The name that fuse2fs takes once the fsync guard is at work in it.
constexpr const char* kGuardedFuse2fsName = "fuse2fs+fsync";

}  // namespace twinpath::exports
