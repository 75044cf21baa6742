#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <span>

#include "transport/ibverbs/work_table.hpp"
#include "transport/verbs/device.hpp"

namespace twinpath::ibverbs {

// Work requests, in the form that libibverbs takes.

// Scatter/gather lists are converted on the stack.
constexpr uint32_t kMaxSegments = 32;

class SegmentList {
public:
    // Empty segments are left out, as some devices take a length of 0 for 2 GiB.
    Result<void> assign(std::span<const verbs::LocalSegment> segments, uint32_t limit);

    ibv_sge* entries() { return entries_.data(); }
    int count() const { return count_; }
    uint64_t length() const { return length_; }

private:
    std::array<ibv_sge, kMaxSegments> entries_;
    int count_ = 0;
    uint64_t length_ = 0;
};

// `post` is ibv_post_recv or ibv_post_srq_recv.
template <typename Queue, typename Post>
Result<void> post_receive_on(Queue* queue, Post post, WorkTable& table,
                             const verbs::ReceiveRequest& request, uint32_t max_segments) {
    SegmentList segments;
    TWINPATH_TRY(segments.assign(request.segments, max_segments));
    return table.add({request.id, verbs::Opcode::receive, request.flags}, [&](uint64_t wr_id) {
        ibv_recv_wr work{
            .wr_id = wr_id, .sg_list = segments.entries(), .num_sge = segments.count()};
        ibv_recv_wr* refused = nullptr;
        return post(queue, &work, &refused);
    });
}

Result<void> check_queue_size(const verbs::DeviceAttributes& limits, uint32_t depth,
                              uint32_t segments);
unsigned to_send_flags(Flags<verbs::WorkFlag> flags);
// Fills in the opcode and its operands.
Result<void> set_operation(ibv_send_wr& work, const verbs::SendRequest& request);

}  // namespace twinpath::ibverbs
