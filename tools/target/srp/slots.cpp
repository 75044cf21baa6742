#include "tools/target/srp/slots.hpp"

namespace twinpath::target {

Slots::Slots(Services& services, const IpAddress& peer, uint32_t count, Slot::Observer& observer)
    : services_(services), account_(services.buffers, peer) {
    for (uint32_t index = 0; index < count; ++index) {
        free_.push_back(slots_.emplace_back(observer, account_, index));
    }
}

Slot& Slots::take(srp::Tag tag, uint32_t receive) {
    ++requests_taken_;
    ++in_use_;
    deepest_queue_ = std::max(deepest_queue_, ++queue_depth_);
    services_.deepest_queue = std::max(services_.deepest_queue, ++services_.queue_depth);

    Slot& slot = take_front(free_);
    slot.tag = tag;
    slot.receive = receive;
    slot.management.reset();
    slot.response_code.reset();
    slot.last_work = {};
    return slot;
}

void Slots::note_request_ended() {
    --queue_depth_;
    --services_.queue_depth;
}

void Slots::give_back(Slot& slot) {
    slot.end();
    slot.lease.release();
    slot.phase = Slot::Phase::free;
    free_.push_front(slot);
    --in_use_;
}

}  // namespace twinpath::target
