// Work requests, from the structures of libibverbs to the HCA's.
#include "hca_emu/limits.hpp"
#include "tools/preload/verbs/address_handle.hpp"
#include "tools/preload/verbs/queue_pair.hpp"

namespace twinpath::preload {
namespace {

using verbs::Opcode;
using verbs::WorkFlag;
using Segments = std::span<const verbs::LocalSegment>;

// With this bit, a request's Q_Key stands for the queue pair's own.
constexpr uint32_t kOwnQueueKey = 0x80000000;

Result<Segments> segments_of(const ibv_sge* list, int count) {
    // The HCA copies them, and nothing else is posted in this turn meanwhile.
    static std::array<verbs::LocalSegment, emu::kMaxSegments> converted;
    TWINPATH_TRY(emu::check_range("the number of segments", count, 0, converted.size()));
    std::transform(list, list + count, converted.begin(), [](const ibv_sge& segment) {
        return verbs::LocalSegment{segment.addr, segment.length, verbs::LKey{segment.lkey}};
    });
    return Segments(converted).first(count);
}

Result<Opcode> opcode_of(ibv_wr_opcode opcode) {
    switch (opcode) {
        case IBV_WR_SEND:
            return Opcode::send;
        case IBV_WR_SEND_WITH_IMM:
            return Opcode::send_with_immediate;
        case IBV_WR_SEND_WITH_INV:
            return Opcode::send_with_invalidate;
        case IBV_WR_RDMA_WRITE:
            return Opcode::rdma_write;
        case IBV_WR_RDMA_WRITE_WITH_IMM:
            return Opcode::rdma_write_with_immediate;
        case IBV_WR_RDMA_READ:
            return Opcode::rdma_read;
        case IBV_WR_ATOMIC_CMP_AND_SWP:
            return Opcode::compare_and_swap;
        case IBV_WR_ATOMIC_FETCH_AND_ADD:
            return Opcode::fetch_and_add;
        case IBV_WR_LOCAL_INV:
            return Opcode::local_invalidate;
        case IBV_WR_BIND_MW:
            return Opcode::bind_window;
        default:
            return invalid(fmt::format("the emulated HCA has no opcode {}", to_underlying(opcode)));
    }
}

// A request, with what it points to.
class Translation : Pinned {
public:
    Result<void> read(const QueuePair& queue_pair, const ibv_send_wr& work) {
        request_.id = work.wr_id;
        TWINPATH_ASSIGN(request_.opcode, opcode_of(work.opcode));
        TWINPATH_TRY(read_flags(work.send_flags, queue_pair.signals_all()));
        if (!is_local(request_.opcode)) {
            TWINPATH_ASSIGN(request_.segments, segments_of(work.sg_list, work.num_sge));
        }
        request_.immediate = be32toh(work.imm_data);
        request_.invalidate = verbs::RKey{work.invalidate_rkey};
        if (queue_pair.qp_base.qp_type == IBV_QPT_UD) {
            return read_destination(work, queue_pair.queue_key());
        }
        if (request_.opcode == Opcode::bind_window) {
            return read_binding(work);
        }
        read_remote_memory(work);
        return {};
    }

    const verbs::SendRequest& request() const { return request_; }

private:
    Result<void> read_flags(unsigned flags, bool signals_all) {
        if ((flags & IBV_SEND_IP_CSUM) != 0) {
            return not_supported("checksum offload");
        }
        const auto add_if = [&](bool condition, WorkFlag flag) {
            request_.flags |= condition ? flag : Flags<WorkFlag>();
        };
        add_if((flags & IBV_SEND_SIGNALED) == 0 && !signals_all, WorkFlag::unsignalled);
        add_if((flags & IBV_SEND_FENCE) != 0, WorkFlag::fence);
        add_if((flags & IBV_SEND_SOLICITED) != 0, WorkFlag::solicited);
        add_if((flags & IBV_SEND_INLINE) != 0 && !fetches(request_.opcode), WorkFlag::inline_data);
        return {};
    }

    Result<void> read_destination(const ibv_send_wr& work, uint32_t own_key) {
        const auto& given = work.wr.ud;
        const bool is_send = work.opcode == IBV_WR_SEND || work.opcode == IBV_WR_SEND_WITH_IMM;
        if (!is_send || given.ah == nullptr) {
            return invalid("a UD queue pair takes only a SEND with an address handle");
        }
        destination_ = {
            static_cast<const AddressHandle*>(given.ah)->peer(), verbs::QpNumber{given.remote_qpn},
            verbs::QKey{(given.remote_qkey & kOwnQueueKey) != 0 ? own_key : given.remote_qkey}};
        request_.destination = &destination_;
        return {};
    }

    Result<void> read_binding(const ibv_send_wr& work) {
        const auto& given = work.bind_mw;
        if (given.mw == nullptr) {
            return invalid("the binding names no window");
        }
        TWINPATH_ASSIGN(binding_, binding_of(*given.mw, given.rkey, given.bind_info));
        request_.binding = &binding_;
        return {};
    }

    void read_remote_memory(const ibv_send_wr& work) {
        if (!is_atomic(request_.opcode)) {
            request_.remote = {work.wr.rdma.remote_addr, verbs::RKey{work.wr.rdma.rkey}};
            return;
        }
        const auto& given = work.wr.atomic;
        const bool swaps = request_.opcode == Opcode::compare_and_swap;
        request_.remote = {given.remote_addr, verbs::RKey{given.rkey}};
        request_.compare = swaps ? given.compare_add : 0;
        request_.swap_or_add = swaps ? given.swap : given.compare_add;
    }

    verbs::SendRequest request_;
    verbs::DatagramDestination destination_;
    verbs::WindowBinding binding_;
};

// Stops at the first that is refused, and leaves that in `refused`.
template <typename Work, typename PostOne>
Result<void> post_list(Process& process, Process::Purpose purpose, Work* work, Work** refused,
                       const PostOne& post_one) {
    Result<void> posted = process.call(
        [&]() -> Result<void> {
            for (; work != nullptr; work = work->next) {
                TWINPATH_TRY(post_one(*work));
            }
            return {};
        },
        purpose);
    if (!posted && refused != nullptr) {
        *refused = work;
    }
    return posted;
}

template <typename Queue>
Result<void> post_receives(Queue& queue, ibv_recv_wr* list, ibv_recv_wr** refused) {
    return post_list(
        queue.process(), Process::Purpose::post_receive, list, refused,
        [&](const ibv_recv_wr& work) -> Result<void> {
            const Result<Segments> segments = segments_of(work.sg_list, work.num_sge);
            TWINPATH_TRY(segments);
            return queue.engine().post_receive({.id = work.wr_id, .segments = *segments});
        });
}

int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
    QueuePair& queue_pair = QueuePair::of(qp);
    return as_number(
        post_list(queue_pair.process(), Process::Purpose::post_send, list, refused,
                  [&](const ibv_send_wr& work) { return post_send_work(queue_pair, work); }));
}

int post_recv(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** refused) {
    return as_number(post_receives(QueuePair::of(qp), list, refused));
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** refused) {
    return as_number(post_receives(SharedReceiveQueue::of(srq), list, refused));
}

}  // namespace

Result<void> post_send_work(QueuePair& queue_pair, const ibv_send_wr& work) {
    Translation translation;
    TWINPATH_TRY(translation.read(queue_pair, work));
    return queue_pair.engine().post_send(translation.request());
}

Result<void> check_send_work(const QueuePair& queue_pair, const ibv_send_wr& work, size_t earlier) {
    Translation translation;
    TWINPATH_TRY(translation.read(queue_pair, work));
    return queue_pair.engine().check_send(translation.request(), earlier);
}

void offer_posting(verbs_context& operations) {
    operations.context.ops.post_send = post_send;
    operations.context.ops.post_recv = post_recv;
    operations.context.ops.post_srq_recv = post_srq_recv;
}

}  // namespace twinpath::preload
