#pragma once

#include <functional>

#include "transport/io/address.hpp"
#include "transport/io/time.hpp"

namespace twinpath::verbs_tools {

// Asked in each pass of the loop, and at least once a second. A tool that is stopped reports what
// it has done so far.
using StopRequested = std::function<bool()>;

// A server takes one client, and returns when that has left.
struct ServerOptions {
    uint16_t port = 0;
    std::function<void()> on_listening;
    StopRequested stop_requested;
};

struct ClientOptions {
    Endpoint server;
    Duration timeout = 10s;  // for connecting, and for each answer
    StopRequested stop_requested;
};

}  // namespace twinpath::verbs_tools
