#include "tools/preload/verbs/work_builder.hpp"

#include "hca_emu/limits.hpp"
#include "tools/preload/verbs/queue_pair.hpp"

namespace twinpath::preload {

uint64_t WorkBuilder::operations_of(ibv_qp_type type) {
    constexpr uint64_t kOfBoth = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    constexpr uint64_t kOfConnected =
        IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
        IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV;
    return kOfBoth | (type == IBV_QPT_RC ? kOfConnected : 0);
}

WorkBuilder& WorkBuilder::of(ibv_qp_ex* qp) {
    return *QueuePair::of(qp).builder();
}

// The mutex keeps the drafts for one thread from the start of a batch to its end.
WorkBuilder::WorkBuilder(ibv_qp_ex& queue_pair) : queue_pair_(queue_pair) {
    queue_pair.wr_start = [](ibv_qp_ex* qp) {
        pthread_mutex_lock(&qp->qp_base.mutex);
        of(qp).count_ = 0;
        of(qp).is_malformed_ = false;
    };
    queue_pair.wr_complete = [](ibv_qp_ex* qp) {
        const int error = as_number(of(qp).post_all(), "ibv_wr_complete");
        pthread_mutex_unlock(&qp->qp_base.mutex);
        return error;
    };
    queue_pair.wr_abort = [](ibv_qp_ex* qp) { pthread_mutex_unlock(&qp->qp_base.mutex); };
    offer_operations();
    offer_setters();
}

void WorkBuilder::offer_operations() {
    queue_pair_.wr_send = [](ibv_qp_ex* qp) { of(qp).add(IBV_WR_SEND); };
    queue_pair_.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
        of(qp).add(IBV_WR_SEND_WITH_IMM).imm_data = immediate;
    };
    queue_pair_.wr_send_inv = [](ibv_qp_ex* qp, uint32_t key) {
        of(qp).add(IBV_WR_SEND_WITH_INV).invalidate_rkey = key;
    };
    queue_pair_.wr_local_inv = [](ibv_qp_ex* qp, uint32_t key) {
        of(qp).add(IBV_WR_LOCAL_INV).invalidate_rkey = key;
    };
    queue_pair_.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
        of(qp).add_rdma(IBV_WR_RDMA_READ, key, address);
    };
    queue_pair_.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
        of(qp).add_rdma(IBV_WR_RDMA_WRITE, key, address);
    };
    queue_pair_.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t key, uint64_t address,
                                       __be32 immediate) {
        of(qp).add_rdma(IBV_WR_RDMA_WRITE_WITH_IMM, key, address).imm_data = immediate;
    };
    queue_pair_.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t key, uint64_t address,
                                       uint64_t compare, uint64_t swap) {
        of(qp).add(IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, key};
    };
    queue_pair_.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t key, uint64_t address,
                                         uint64_t addend) {
        of(qp).add(IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, addend, 0, key};
    };
    queue_pair_.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t key,
                                const ibv_mw_bind_info* info) {
        of(qp).add(IBV_WR_BIND_MW).bind_mw = {window, key, *info};
    };
}

void WorkBuilder::offer_setters() {
    queue_pair_.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* handle, uint32_t number, uint32_t key) {
        of(qp).latest().work.wr.ud = {handle, number, key};
    };
    queue_pair_.wr_set_sge = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t length) {
        const ibv_sge only{address, length, key};
        of(qp).set_segments({&only, 1});
    };
    queue_pair_.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* segments) {
        of(qp).set_segments({segments, count});
    };
    queue_pair_.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
        const ibv_data_buf only{address, length};
        of(qp).set_inline_data({&only, 1});
    };
    queue_pair_.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count,
                                             const ibv_data_buf* pieces) {
        of(qp).set_inline_data({pieces, count});
    };
}

ibv_send_wr& WorkBuilder::add(ibv_wr_opcode opcode) {
    if (count_ == drafts_.size()) {
        drafts_.emplace_back();
    }
    return drafts_[count_++].work = {.wr_id = queue_pair_.wr_id,
                                     .opcode = opcode,
                                     .send_flags = queue_pair_.wr_flags & ~IBV_SEND_INLINE};
}

ibv_send_wr& WorkBuilder::add_rdma(ibv_wr_opcode opcode, uint32_t key, uint64_t address) {
    ibv_send_wr& work = add(opcode);
    work.wr.rdma = {address, key};
    return work;
}

WorkBuilder::Draft& WorkBuilder::latest() {
    if (count_ == 0) {
        is_malformed_ = true;
        add(IBV_WR_SEND);
    }
    return drafts_[count_ - 1];
}

void WorkBuilder::set_segments(std::span<const ibv_sge> segments) {
    Draft& draft = latest();
    draft.segments.assign(segments.begin(), segments.end());
    draft.work.sg_list = draft.segments.data();
    draft.work.num_sge = static_cast<int>(segments.size());
}

// The program may reuse its buffers at once, before the batch is complete.
void WorkBuilder::set_inline_data(std::span<const ibv_data_buf> pieces) {
    Draft& draft = latest();
    std::vector<std::byte>& data = draft.inline_data;
    data.clear();
    for (const ibv_data_buf& piece : pieces) {
        if (!fits_within(data.size(), piece.length, emu::kMaxInlineBytes)) {
            is_malformed_ = true;
            return;
        }
        const auto* start = static_cast<const std::byte*>(piece.addr);
        data.insert(data.end(), start, start + piece.length);
    }
    const ibv_sge copy{reinterpret_cast<uintptr_t>(data.data()),
                       static_cast<uint32_t>(data.size())};
    set_segments({&copy, 1});
    draft.work.send_flags |= IBV_SEND_INLINE;
}

Result<void> WorkBuilder::post_all() {
    if (is_malformed_) {
        return invalid("data was set before any operation, or is too long to go inline");
    }
    QueuePair& queue_pair = QueuePair::of(&queue_pair_);
    const auto post = [&]() -> Result<void> {
        for (size_t index = 1; index < count_; ++index) {
            TWINPATH_TRY(check_send_work(queue_pair, drafts_[index].work, index));
        }
        for (const Draft& draft : std::span(drafts_).first(count_)) {
            TWINPATH_TRY(post_send_work(queue_pair, draft.work));
        }
        return {};
    };
    return queue_pair.process().call(post, Process::Purpose::post_send);
}

}  // namespace twinpath::preload
