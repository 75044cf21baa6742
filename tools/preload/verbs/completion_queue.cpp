#include "tools/preload/verbs/completion_queue.hpp"

#include "tools/preload/verbs/queue_pair.hpp"

namespace twinpath::preload {
namespace {

class CompletionChannel final : public ibv_comp_channel, public Object {
public:
    static CompletionChannel& of(ibv_comp_channel* channel) {
        return static_cast<CompletionChannel&>(*channel);
    }

    CompletionChannel(Context& owner, EventTokens tokens)
        : ibv_comp_channel{.context = &owner.context, .fd = tokens.descriptor()},
          Object(owner),
          woken_(std::move(tokens)) {}

    EventQueue<CompletionQueue*>& woken() { return woken_; }

private:
    EventQueue<CompletionQueue*> woken_;
};

ibv_wc_status status_of(verbs::WorkStatus status) {
    using enum verbs::WorkStatus;
    switch (status) {
        case success:
            return IBV_WC_SUCCESS;
        case flushed:
            return IBV_WC_WR_FLUSH_ERR;
        case local_length_error:
            return IBV_WC_LOC_LEN_ERR;
        case local_protection_error:
            return IBV_WC_LOC_PROT_ERR;
        case local_operation_error:
            return IBV_WC_LOC_QP_OP_ERR;
        case bad_response:
            return IBV_WC_BAD_RESP_ERR;
        case remote_invalid_request:
            return IBV_WC_REM_INV_REQ_ERR;
        case remote_access_error:
            return IBV_WC_REM_ACCESS_ERR;
        case remote_operation_error:
            return IBV_WC_REM_OP_ERR;
        case retries_exceeded:
            return IBV_WC_RETRY_EXC_ERR;
        case rnr_retries_exceeded:
            return IBV_WC_RNR_RETRY_EXC_ERR;
        case window_bind_error:
            return IBV_WC_MW_BIND_ERR;
    }
    return IBV_WC_GENERAL_ERR;
}

ibv_wc_opcode completion_opcode_of(verbs::Opcode opcode) {
    using enum verbs::Opcode;
    switch (opcode) {
        case send:
        case send_with_immediate:
        case send_with_invalidate:
            return IBV_WC_SEND;
        case rdma_write:
        case rdma_write_with_immediate:
            return IBV_WC_RDMA_WRITE;
        case rdma_read:
            return IBV_WC_RDMA_READ;
        case compare_and_swap:
            return IBV_WC_COMP_SWAP;
        case fetch_and_add:
            return IBV_WC_FETCH_ADD;
        case local_invalidate:
            return IBV_WC_LOCAL_INV;
        case bind_window:
            return IBV_WC_BIND_MW;
        case receive_rdma_write_with_immediate:
            return IBV_WC_RECV_RDMA_WITH_IMM;
        case receive:
            break;
    }
    return IBV_WC_RECV;
}

ibv_wc work_completion_of(const verbs::Completion& completion) {
    const ibv_qp& queue_pair =
        static_cast<QueuePair*>(static_cast<Object*>(completion.queue_pair_context))->qp_base;
    ibv_wc converted{.wr_id = completion.id,
                     .status = status_of(completion.status),
                     .opcode = completion_opcode_of(completion.opcode),
                     .byte_len = completion.length,
                     .qp_num = queue_pair.qp_num,
                     .src_qp = to_underlying(completion.source_queue_pair)};
    if (completion.immediate) {
        converted.wc_flags |= IBV_WC_WITH_IMM;
        converted.imm_data = htobe32(*completion.immediate);
    } else if (completion.invalidated) {
        converted.wc_flags |= IBV_WC_WITH_INV;
        converted.invalidated_rkey = to_underlying(*completion.invalidated);
    }
    if (queue_pair.qp_type == IBV_QPT_UD && converted.opcode == IBV_WC_RECV) {
        converted.wc_flags |= IBV_WC_GRH;
    }
    return converted;
}

Result<void> check_wanted(const Context& owner, const ibv_cq_init_attr_ex& wanted) {
    const bool has_flags = (wanted.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0;
    if ((wanted.wc_flags & ~uint64_t{IBV_WC_STANDARD_FLAGS}) != 0) {
        return not_supported("timestamps, VLANs or tags in completions");
    }
    if ((wanted.comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ||
        (has_flags && (wanted.flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0)) {
        return not_supported("parent domains, or a CQ that ignores overruns");
    }
    if (wanted.comp_vector != 0) {
        return invalid("there is only completion vector 0");
    }
    return wanted.channel == nullptr ? Result<void>()
                                     : owner.check_owns(wanted.channel->context, "channel");
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
    return as_pointer(CompletionQueue::create(Context::of(context), *wanted));
}

int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
    const Result<size_t> taken =
        CompletionQueue::of(cq).poll({completions, static_cast<size_t>(std::max(count, 0))});
    return taken ? static_cast<int>(*taken) : -as_number(taken.error());
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
    const CompletionQueue& queue = CompletionQueue::of(cq);
    return as_number(queue.process().call([&]() -> Result<void> {
        queue.engine().arm(solicited_only != 0 ? verbs::WakeOn::solicited : verbs::WakeOn::any);
        queue.process().shared_loop().expect_no_polls();
        return {};
    }));
}

}  // namespace

Result<ibv_cq_ex*> CompletionQueue::create(Context& owner, const ibv_cq_init_attr_ex& wanted) {
    TWINPATH_TRY(check_wanted(owner, wanted));
    return owner.process().call([&]() -> Result<ibv_cq_ex*> {
        std::unique_ptr<CompletionQueue> queue(new CompletionQueue(owner, wanted));
        verbs::CompletionQueueOptions options{
            .capacity = wanted.cqe, .consumer_context = static_cast<Object*>(queue.get())};
        if (wanted.channel != nullptr) {
            options.on_wake = [woken = queue.get()](verbs::ConsumerContext) {
                CompletionChannel::of(woken->channel).woken().push(woken);
            };
        }
        TWINPATH_ASSIGN(queue->engine_, owner.engine().create_completion_queue(options));
        return queue.release();
    });
}

CompletionQueue::CompletionQueue(Context& owner, const ibv_cq_init_attr_ex& wanted)
    : ibv_cq_ex{.context = &owner.context,
                .channel = wanted.channel,
                .cq_context = wanted.cq_context,
                .cqe = static_cast<int>(wanted.cqe)},
      Object(owner),
      channel_use_(channel != nullptr ? CompletionChannel::of(channel).use() : nullptr) {
    offer_extended_polling();
}

CompletionQueue::~CompletionQueue() {
    if (channel != nullptr) {
        CompletionChannel::of(channel).woken().withdraw_if(
            [this](const CompletionQueue* woken) { return woken == this; });
    }
}

Result<size_t> CompletionQueue::poll(std::span<ibv_wc> completions) {
    return process().call(
        [&]() -> Result<size_t> {
            return process().shared_loop().poll([&] { return take(completions); });
        },
        Process::Purpose::poll);
}

size_t CompletionQueue::take(std::span<ibv_wc> completions) {
    size_t count = 0;
    for (verbs::Completion next; count < completions.size() && engine_->poll({&next, 1}) == 1;) {
        completions[count++] = work_completion_of(next);
    }
    return count;
}

int CompletionQueue::poll_next() {
    const Result<size_t> taken = poll({&current_, 1});
    if (!taken || *taken == 0) {
        return taken ? ENOENT : as_number(taken.error());
    }
    wr_id = current_.wr_id;
    status = current_.status;
    return 0;
}

// The mutex keeps `current_` for one thread from a start that succeeds until the end.
void CompletionQueue::offer_extended_polling() {
    start_poll = [](ibv_cq_ex* cq, ibv_poll_cq_attr* options) {
        if (options != nullptr && options->comp_mask != 0) {
            return EINVAL;
        }
        pthread_mutex_lock(&cq->mutex);
        const int error = of(cq).poll_next();
        if (error != 0) {
            pthread_mutex_unlock(&cq->mutex);
        }
        return error;
    };
    next_poll = [](ibv_cq_ex* cq) { return of(cq).poll_next(); };
    end_poll = [](ibv_cq_ex* cq) { pthread_mutex_unlock(&cq->mutex); };
    read_opcode = [](ibv_cq_ex* cq) { return of(cq).current_.opcode; };
    read_vendor_err = [](ibv_cq_ex* cq) { return of(cq).current_.vendor_err; };
    read_byte_len = [](ibv_cq_ex* cq) { return of(cq).current_.byte_len; };
    read_imm_data = [](ibv_cq_ex* cq) { return of(cq).current_.imm_data; };
    read_qp_num = [](ibv_cq_ex* cq) { return of(cq).current_.qp_num; };
    read_src_qp = [](ibv_cq_ex* cq) { return of(cq).current_.src_qp; };
    read_wc_flags = [](ibv_cq_ex* cq) { return of(cq).current_.wc_flags; };
    read_slid = [](ibv_cq_ex* cq) -> uint32_t { return of(cq).current_.slid; };
    read_sl = [](ibv_cq_ex* cq) { return of(cq).current_.sl; };
    read_dlid_path_bits = [](ibv_cq_ex* cq) { return of(cq).current_.dlid_path_bits; };
}

void offer_completion_queues(verbs_context& operations) {
    operations.create_cq_ex = create_cq_ex;
    operations.context.ops.poll_cq = poll_cq;
    operations.context.ops.req_notify_cq = req_notify_cq;
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    Context& owner = Context::of(context);
    return as_pointer(owner.process().call([&]() -> Result<ibv_comp_channel*> {
        Result<EventTokens> tokens = EventTokens::create();
        TWINPATH_TRY(tokens);
        return new CompletionChannel(owner, *std::move(tokens));
    }));
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    return as_number(CompletionChannel::of(channel).destroy());
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
    const ibv_cq_init_attr_ex wanted{.cqe = static_cast<uint32_t>(cqe),
                                     .cq_context = cq_context,
                                     .channel = channel,
                                     .comp_vector = static_cast<uint32_t>(comp_vector)};
    return ibv_cq_ex_to_cq(as_pointer(CompletionQueue::create(Context::of(context), wanted)));
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
    CompletionQueue& queue = CompletionQueue::of(cq);
    return as_number(queue.process().call([&]() -> Result<void> {
        TWINPATH_TRY(queue.engine().resize(cqe));
        queue.cqe = cqe;
        return {};
    }));
}

int ibv_destroy_cq(ibv_cq* cq) {
    return as_number(CompletionQueue::of(cq).destroy());
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
    CompletionChannel& own = CompletionChannel::of(channel);
    return own.woken().take(own.process(), [&](CompletionQueue* woken) {
        woken->taken_events().add();
        *cq = ibv_cq_ex_to_cq(woken);
        *cq_context = woken->cq_context;
    });
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
    CompletionQueue& queue = CompletionQueue::of(cq);
    queue.taken_events().acknowledge(queue.process(), nevents);
}

}  // extern "C"
}  // namespace twinpath::preload
