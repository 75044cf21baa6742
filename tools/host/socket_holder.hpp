#pragma once

#include <fmt/core.h>

#include "tools/common/lingering.hpp"
#include "transport/io/address.hpp"

namespace twinpath::host {

// Only a process that is starting may block, or do without an address.
enum class Phase { starting, running };

// Who has a socket that we cannot bind.
struct SocketHolder {
    static SocketHolder of_udp(const Endpoint& local);
    static SocketHolder of_tcp_listener(const Endpoint& local);
    // `name` is without its leading NUL.
    static SocketHolder of_abstract(std::string_view name);

    tools::Liveness liveness = tools::Liveness::unseen;
    std::string description = "a process that this one cannot see";
    std::optional<pid_t> process;
};

// Calls `take` until what it wants is no longer in use by a process that has been killed. If it
// stays in use, the error says "<what> is in use by <holder>; <next_step>".
template <typename Take, typename FindHolder>
auto take_from_predecessor(Phase phase, const Take& take, const FindHolder& find_holder,
                           const std::string& what, const std::string& next_step)
    -> decltype(take()) {
    for (tools::Patience patience;;) {
        auto taken = take();
        if (taken || taken.error().code != Errc::in_use) {
            return taken;
        }
        const SocketHolder holder = find_holder();
        if (phase == Phase::running || !patience.waits_for(holder.liveness)) {
            return Error{Errc::in_use, fmt::format("{} is in use by {}; {}", what,
                                                   holder.description, next_step)};
        }
    }
}

// As above, for the UDP port of an emulated HCA.
template <typename Take>
auto take_udp_port(Phase phase, const Endpoint& local, const Take& take) {
    return take_from_predecessor(
        phase, take, [&] { return SocketHolder::of_udp(local); },
        "UDP port " + std::to_string(local.port) + " of " + local.address.to_string(),
        "stop that, or give this HCA an address of its own");
}

}  // namespace twinpath::host
