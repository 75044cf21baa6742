#pragma once

#include "tools/cli/foreground.hpp"
#include "tools/cli/initiator_options.hpp"
#include "tools/common/child_process.hpp"

namespace twinpath::cli {

struct AttachmentOptions {
    // All but the paths and the state directory.
    static Result<AttachmentOptions> read(const Arguments& arguments);

    host::InitiatorOptions initiator;
    host::ExportOptions exports;
    Duration connect_timeout{};
    std::string disk;
    std::string control_path;
    std::optional<std::string> command;
    std::vector<std::string> environment;  // for the command, beyond what every attach gives it
};

// The life of attach, and of lab's initiator: connect, export, serve, stop. Gives the exit status.
Result<int> run_attachment(Foreground& foreground, AttachmentOptions options);

}  // namespace twinpath::cli
