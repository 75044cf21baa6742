#pragma once

#include <string_view>

#include "tools/lab/verbs/options.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/verbs/device.hpp"

// Either end of rdma-core's rping. In one ping the client advertises a buffer of text, which the
// server fetches by RDMA READ, and then an empty one, into which the server puts the text by RDMA
// WRITE. The server answers each advertisement with a SEND.
namespace twinpath::verbs_tools {

constexpr uint16_t kRpingPort = 7174;
// Linux's rping takes at most 65535, and its server must be given the client's size with -S.
constexpr size_t kMaxRpingSize = 8 * kMiB;

// Gets the text of each ping, made printable.
using PingHandler = std::function<void(std::string_view text)>;

struct RpingClientOptions {
    ClientOptions client;
    uint64_t count = 0;  // 0: until stopped
    size_t size = 64;
    PingHandler on_ping;
};

struct RpingServerOptions {
    ServerOptions server{.port = kRpingPort};
    PingHandler on_ping;
};

struct RpingReport {
    IpAddress peer;  // unspecified if a server was stopped before a client came
    uint64_t pings = 0;
    uint64_t bytes = 0;  // in each direction
};

// Fails with Errc::io_error if a ping comes back changed.
Result<RpingReport> run_rping_client(EventLoop& loop, verbs::Device& device,
                                     const RpingClientOptions& options);
Result<RpingReport> run_rping_server(EventLoop& loop, verbs::Device& device,
                                     const RpingServerOptions& options);

}  // namespace twinpath::verbs_tools
