#include "transport/ibverbs/work_requests.hpp"

#include <endian.h>
#include <fmt/core.h>

namespace twinpath::ibverbs {

using verbs::Opcode;
using verbs::WorkFlag;

Result<void> SegmentList::assign(std::span<const verbs::LocalSegment> segments, uint32_t limit) {
    if (segments.size() > limit) {
        return Error{Errc::invalid_argument,
                     fmt::format("the request has {} segments, and its queue takes {}",
                                 segments.size(), limit)};
    }
    for (const verbs::LocalSegment& segment : segments) {
        if (segment.length > 0) {
            entries_[count_++] = {segment.address, segment.length, to_underlying(segment.key)};
            length_ += segment.length;
        }
    }
    return {};
}

Result<void> check_queue_size(const verbs::DeviceAttributes& limits, uint32_t depth,
                              uint32_t segments) {
    if (depth > limits.max_queue_depth || segments > limits.max_segments) {
        return Error{
            Errc::invalid_argument,
            fmt::format("the queue is too large; ask for at most {} requests of {} segments",
                        limits.max_queue_depth, limits.max_segments)};
    }
    return {};
}

unsigned to_send_flags(Flags<WorkFlag> flags) {
    return (flags.has(WorkFlag::unsignalled) ? 0 : IBV_SEND_SIGNALED) |
           (flags.has(WorkFlag::inline_data) ? IBV_SEND_INLINE : 0) |
           (flags.has(WorkFlag::solicited) ? IBV_SEND_SOLICITED : 0) |
           (flags.has(WorkFlag::fence) ? IBV_SEND_FENCE : 0);
}

Result<void> set_operation(ibv_send_wr& work, const verbs::SendRequest& request) {
    const uint64_t address = request.remote.address;
    const uint32_t key = to_underlying(request.remote.key);
    work.wr.rdma = {address, key};
    work.imm_data = htobe32(request.immediate);
    switch (request.opcode) {
        case Opcode::send:
            work.opcode = IBV_WR_SEND;
            return {};
        case Opcode::send_with_immediate:
            work.opcode = IBV_WR_SEND_WITH_IMM;
            return {};
        case Opcode::send_with_invalidate:
            work.opcode = IBV_WR_SEND_WITH_INV;
            work.invalidate_rkey = to_underlying(request.invalidate);
            return {};
        case Opcode::rdma_write:
            work.opcode = IBV_WR_RDMA_WRITE;
            return {};
        case Opcode::rdma_write_with_immediate:
            work.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
            return {};
        case Opcode::rdma_read:
            work.opcode = IBV_WR_RDMA_READ;
            return {};
        case Opcode::compare_and_swap:
            work.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
            work.wr.atomic = {address, request.compare, request.swap_or_add, key};
            return {};
        case Opcode::fetch_and_add:
            work.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
            work.wr.atomic = {address, request.swap_or_add, 0, key};
            return {};
        case Opcode::local_invalidate:
            return Error{Errc::unsupported,
                         "a kernel device cannot invalidate a key of userspace by a work request; "
                         "reset the region instead"};
        case Opcode::bind_window:
        case Opcode::receive:
        case Opcode::receive_rdma_write_with_immediate:
            break;
    }
    return Error{Errc::invalid_argument, "that opcode cannot be posted to a send queue"};
}

}  // namespace twinpath::ibverbs
