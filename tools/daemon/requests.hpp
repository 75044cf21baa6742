#pragma once

#include <variant>

#include "tools/daemon/export_spec.hpp"
#include "tools/host/control_protocol.hpp"

// The control requests that a Daemon answers itself.
namespace twinpath::daemon {

struct AddExport {
    ExportSpec spec;
};

struct RemoveExport {
    std::string disk;
    bool force = false;
};

// The reply is JSON.
struct ListExports {};

struct Detach {
    bool force = false;
};

struct Restart {};

// The reply comes once it serves.
struct AwaitReady {};

using Request = std::variant<AddExport, RemoveExport, ListExports, Detach, Restart, AwaitReady>;

host::Words encode(const Request& request);
// Empty for any other request.
std::optional<Request> decode(const host::Words& words);

}  // namespace twinpath::daemon
