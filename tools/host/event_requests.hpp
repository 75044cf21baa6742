#pragma once

#include <span>

#include "tools/host/event_history.hpp"
#include "tools/host/sliced_replies.hpp"

namespace twinpath::host {

// Answers "events SEQUENCE" with one line of JSON for each later event.
void send_events(const EventHistory& history, std::span<const std::string> words,
                 SlicedReplies& replies, const ControlServer::Reply& reply);

// The reply to a request that changes something. One that succeeded becomes an event.
Result<std::string> recorded_reply(events::Sink& events, const Words& request,
                                   const Result<void>& result);

}  // namespace twinpath::host
