#pragma once

#include "tools/cli/attachment_options.hpp"
#include "tools/options/foreground.hpp"

namespace twinpath::cli {

// The life of attach, and of lab's initiator: connect, export, serve, and stop or restart. Gives
// the exit status.
Result<int> run_attachment(Foreground& foreground, AttachmentOptions options);

}  // namespace twinpath::cli
