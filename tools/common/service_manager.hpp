#pragma once

#include <string_view>

// Talks to systemd, as sd_notify(3) describes, if it started this process with Type=notify.
namespace twinpath::tools {

// Takes $NOTIFY_SOCKET out of the environment, so that no child process speaks for this one. Call
// it before there are threads.
void adopt_service_manager();

bool has_service_manager();

// "READY=1" or "STOPPING=1".
void notify_service_manager(std::string_view state);

}  // namespace twinpath::tools
