#pragma once

#include <span>

#include "tools/host/control_protocol.hpp"
#include "tools/host/event_history.hpp"

namespace twinpath::host {

// The answer to "events SEQUENCE": one line of JSON for each later event.
Result<std::string> handle_events(const EventHistory& history, std::span<const std::string> words);

// The reply to a request that changes something. One that succeeded becomes an event.
Result<std::string> recorded_reply(events::Sink& events, const Words& request,
                                   const Result<void>& result);

}  // namespace twinpath::host
