#include "hca_emu/receive_queue.hpp"

#include "hca_emu/limits.hpp"

namespace twinpath::emu {

using verbs::WorkFlag;

uint64_t total_length(std::span<const verbs::LocalSegment> segments) {
    uint64_t total = 0;
    for (const verbs::LocalSegment& segment : segments) {
        total += segment.length;
    }
    return total;
}

ReceiveQueue::ReceiveQueue(DomainId domain, uint32_t depth, uint32_t max_segments,
                           std::function<void()> on_limit)
    : domain_(domain), max_segments_(max_segments), posted_(depth), on_limit_(std::move(on_limit)) {
    posted_.for_each_slot([&](ReceiveWork& work) { work.segments.reserve(max_segments); });
}

Result<void> ReceiveQueue::post(const verbs::ReceiveRequest& request) {
    constexpr Flags<WorkFlag> kAllowed{WorkFlag::consumer0, WorkFlag::consumer1,
                                       WorkFlag::local_solicited};
    if (!kAllowed.has(request.flags)) {
        return Error{Errc::invalid_argument,
                     "the receive has a flag that is only for the send queue; leave it out"};
    }
    TWINPATH_TRY(check_range("the number of segments", request.segments.size(), 0, max_segments_));
    if (posted_.full()) {
        return Error{Errc::exhausted, "the receive queue is full; wait for a completion"};
    }
    ReceiveWork& work = posted_.push();
    work.id = request.id;
    work.flags = request.flags;
    work.capacity = total_length(request.segments);
    work.segments.assign(request.segments.begin(), request.segments.end());
    return {};
}

bool ReceiveQueue::take(ReceiveWork& work) {
    if (posted_.empty()) {
        return false;
    }
    work = posted_.front();
    posted_.pop();
    if (posted_.size() < limit_) {
        limit_ = 0;
        on_limit_();
    }
    return true;
}

Result<void> ReceiveQueue::arm_limit(uint32_t limit) {
    TWINPATH_TRY(check_range("the limit of the SRQ", limit, 0, posted_.capacity()));
    limit_ = limit;
    return {};
}

SharedReceiveQueue::SharedReceiveQueue(ResourceOwner& owner, const Resource& domain,
                                       DomainId domain_id,
                                       const verbs::SharedReceiveQueueOptions& options)
    : HandleResource(owner, options.consumer_context),
      domain_(&domain),
      queue_(domain_id, options.depth, options.max_segments,
             [this] { raise_event(verbs::EventKind::srq_limit_reached); }) {}

Result<void> SharedReceiveQueue::post_receive(const verbs::ReceiveRequest& request) {
    TWINPATH_TRY(check_live());
    return queue_.post(request);
}

Result<void> SharedReceiveQueue::arm_limit(uint32_t limit) {
    TWINPATH_TRY(check_live());
    return queue_.arm_limit(limit);
}

}  // namespace twinpath::emu
