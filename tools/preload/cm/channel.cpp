#include "tools/preload/cm/channel.hpp"

#include "tools/preload/cm/endpoints.hpp"
#include "tools/preload/cm/identifier.hpp"

namespace twinpath::preload {
namespace {

Result<rdma_event_channel*> create_event_channel() {
    if (hca_addresses().empty()) {
        return Error{Errc::not_found, "there is no HCA"};
    }
    Process* process = nullptr;
    TWINPATH_ASSIGN(process, Process::current());
    return process->call([&]() -> Result<rdma_event_channel*> {
        const Result<std::shared_ptr<Channel>> channel = Channel::create(*process);
        TWINPATH_TRY(channel);
        CmHost::of(*process).hold(*channel);
        return channel->get();
    });
}

// The queue pair of an ID moves on in the program's thread, which may have destroyed it by now.
void follow_with_queue_pair(rdma_cm_event& event) {
    rdma_cm_id* id = event.id;
    if (event.event == RDMA_CM_EVENT_REJECTED) {
        stop_queue_pair(id);
    } else if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE && id->qp != nullptr) {
        event.event = RDMA_CM_EVENT_ESTABLISHED;
        if (start_queue_pair(id) != 0 || rdma_establish(id) != 0) {
            event.event = RDMA_CM_EVENT_CONNECT_ERROR;
            event.status = -errno;
            stop_queue_pair(id);
        }
    }
}

}  // namespace

Result<std::shared_ptr<Channel>> Channel::create(Process& process) {
    Result<EventTokens> tokens = EventTokens::create();
    TWINPATH_TRY(tokens);
    return std::make_shared<Channel>(process, *std::move(tokens));
}

int await_if_synchronous(rdma_cm_id* id) {
    if (!Identifier::of(id).is_synchronous()) {
        return 0;
    }
    drop_kept_event(id);
    if (rdma_get_cm_event(id->channel, &id->event) != 0) {
        return -1;
    }
    const int status = id->event->status;
    if (status == 0) {
        return 0;
    }
    errno = status < 0 ? -status : ECONNREFUSED;
    return -1;
}

void drop_kept_event(rdma_cm_id* id) {
    if (id->event != nullptr) {
        rdma_ack_cm_event(std::exchange(id->event, nullptr));
    }
}

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
    return as_pointer(create_event_channel());
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
    Process& process = Channel::of(channel).process();
    as_number(process.call([&]() -> Result<void> {
        CmHost::of(process).retire(Channel::of(channel));
        return {};
    }));
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
    if (event == nullptr) {
        return as_minus_one(invalid("there is no place for the event"));
    }
    const std::shared_ptr<Channel> own = Channel::of(channel).shared_from_this();
    const int result = own->events().take(own->process(), [&](std::unique_ptr<CmEvent> taken) {
        Identifier::of(taken->recipient()).taken_events().add();
        *event = taken.release();
    });
    if (result == 0) {
        follow_with_queue_pair(**event);
    }
    return result;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
    if (event == nullptr) {
        return as_minus_one(invalid("there is no event"));
    }
    const std::unique_ptr<CmEvent> own(static_cast<CmEvent*>(event));
    Identifier& recipient = Identifier::of(own->recipient());
    recipient.taken_events().acknowledge(recipient.process(), 1);
    return 0;
}

}  // extern "C"
}  // namespace twinpath::preload
