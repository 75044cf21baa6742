#pragma once

#include "tools/target/scsi/task.hpp"
#include "tools/target/srp/port.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::target {

struct Login {
    // Such a login gets no credits, and its initiator drops the connection at once.
    bool only_fences() const { return epoch && srp::only_fences(*epoch); }
    // Whether its fences and aborts may leave tasks inside a store; see Task::bars_its_unit().
    bool relies_on_barriers() const { return epoch && request.is_sole_target; }

    ChannelId id{};
    Port* port = nullptr;
    IpAddress peer;
    srp::LoginRequest request;
    std::optional<srp::Epoch> epoch;  // unless there is none, or the target ignores it
    Visitor visitor;
};

}  // namespace twinpath::target
