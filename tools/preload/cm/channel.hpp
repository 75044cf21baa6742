#pragma once

#include <rdma/rdma_cma.h>

#include "tools/preload/event_queue.hpp"

namespace twinpath::preload {

struct CmEvent : rdma_cm_event {
    // The one whose channel carries it, and which waits for its acknowledgement.
    rdma_cm_id* recipient() const { return listen_id != nullptr ? listen_id : id; }

    std::vector<std::byte> private_data;
};

// An event channel lasts as long as the program, or an ID, or a call that waits on it, needs it.
class Channel final : public rdma_event_channel, public std::enable_shared_from_this<Channel> {
public:
    static Channel& of(rdma_event_channel* channel) { return static_cast<Channel&>(*channel); }
    static Result<std::shared_ptr<Channel>> create(Process& process);

    Channel(Process& process, EventTokens tokens)
        : rdma_event_channel{tokens.descriptor()}, process_(process), events_(std::move(tokens)) {}

    Process& process() const { return process_; }
    EventQueue<std::unique_ptr<CmEvent>>& events() { return events_; }

private:
    Process& process_;
    EventQueue<std::unique_ptr<CmEvent>> events_;
};

// For an ID without a channel, waits for the outcome of what it has started, and leaves the event
// in the ID. Returns 0, or -1 with errno.
int await_if_synchronous(rdma_cm_id* id);
// Acknowledges an event that was left so.
void drop_kept_event(rdma_cm_id* id);

}  // namespace twinpath::preload
