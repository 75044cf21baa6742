#include "transport/ibverbs/completion_queue.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <cerrno>

#include "transport/ibverbs/queue_pair.hpp"

namespace twinpath::ibverbs {
namespace {

using verbs::WorkStatus;

constexpr size_t kPollBatch = 32;

Result<std::shared_ptr<ibv_comp_channel>> open_channel(const Context& context) {
    ibv_comp_channel* channel = ibv_create_comp_channel(context.kernel());
    if (channel == nullptr) {
        return system_error(errno, "cannot create a completion channel");
    }
    make_nonblocking(channel->fd);
    return std::shared_ptr<ibv_comp_channel>(channel, ibv_destroy_comp_channel);
}

// Null, with errno set, if no CQ has woken.
KernelCq* take_woken_queue(ibv_comp_channel& channel) {
    ibv_cq* queue = nullptr;
    void* cq_context = nullptr;
    if (ibv_get_cq_event(&channel, &queue, &cq_context) != 0) {
        return nullptr;
    }
    ibv_ack_cq_events(queue, 1);
    auto* woken = static_cast<KernelCq*>(cq_context);
    woken->unlink();  // it is no longer armed
    return woken;
}

WorkStatus to_status(ibv_wc_status status) {
    switch (status) {
        case IBV_WC_SUCCESS:
            return WorkStatus::success;
        case IBV_WC_WR_FLUSH_ERR:
            return WorkStatus::flushed;
        case IBV_WC_LOC_LEN_ERR:
            return WorkStatus::local_length_error;
        case IBV_WC_LOC_PROT_ERR:
        case IBV_WC_LOC_ACCESS_ERR:
            return WorkStatus::local_protection_error;
        case IBV_WC_BAD_RESP_ERR:
            return WorkStatus::bad_response;
        case IBV_WC_REM_INV_REQ_ERR:
            return WorkStatus::remote_invalid_request;
        case IBV_WC_REM_ACCESS_ERR:
            return WorkStatus::remote_access_error;
        case IBV_WC_REM_OP_ERR:
            return WorkStatus::remote_operation_error;
        case IBV_WC_RETRY_EXC_ERR:
            return WorkStatus::retries_exceeded;
        case IBV_WC_RNR_RETRY_EXC_ERR:
            return WorkStatus::rnr_retries_exceeded;
        default:
            return WorkStatus::local_operation_error;
    }
}

void describe_receive(const ibv_wc& entry, verbs::Completion& completion) {
    if (entry.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
        completion.opcode = verbs::Opcode::receive_rdma_write_with_immediate;
    }
    completion.length = entry.byte_len;
    completion.source_queue_pair = verbs::QpNumber{entry.src_qp};
    if ((entry.wc_flags & IBV_WC_WITH_IMM) != 0) {
        completion.immediate = be32toh(entry.imm_data);
    }
    if ((entry.wc_flags & IBV_WC_WITH_INV) != 0) {
        completion.invalidated = verbs::RKey{entry.invalidated_rkey};
    }
}

}  // namespace

Result<std::unique_ptr<verbs::CompletionChannel>> CompletionChannel::create(
    Context& context, verbs::ConsumerContext consumer_context) {
    const auto channel = open_channel(context);
    TWINPATH_TRY(channel);
    return std::make_unique<CompletionChannel>(context, *channel, consumer_context);
}

CompletionChannel::CompletionChannel(Context& context, std::shared_ptr<ibv_comp_channel> channel,
                                     verbs::ConsumerContext consumer_context)
    : verbs::CompletionChannel(verbs::HandleKind::completion_channel, consumer_context),
      Resource(context),
      channel_(std::move(channel)) {}

std::optional<verbs::ConsumerContext> CompletionChannel::take_event() {
    const KernelCq* woken = channel_ ? take_woken_queue(*channel_) : nullptr;
    return woken == nullptr ? std::nullopt : std::optional(woken->consumer_context);
}

Result<std::unique_ptr<verbs::CompletionQueue>> CompletionQueue::create(
    Context& context, const verbs::CompletionQueueOptions& options) {
    const uint32_t limit = context.device().attributes().max_completions;
    if (options.capacity == 0 || options.capacity > limit) {
        return Error{
            Errc::invalid_argument,
            fmt::format("a CQ cannot hold {} entries; ask for 1 to {}", options.capacity, limit)};
    }
    if (options.on_wake && options.channel != nullptr) {
        return Error{Errc::invalid_argument, "a CQ wakes a callback or a channel; give only one"};
    }
    auto kernel = std::make_shared<KernelCq>();
    kernel->consumer_context = options.consumer_context;
    if (options.channel != nullptr) {
        const auto channel = context.own<CompletionChannel>(options.channel);
        TWINPATH_TRY(channel);
        kernel->channel = (*channel)->kernel();
    } else if (options.on_wake) {
        const auto channel = open_channel(context);
        TWINPATH_TRY(channel);
        kernel->channel = *channel;
    }
    kernel->queue.reset(ibv_create_cq(context.kernel(), static_cast<int>(options.capacity),
                                      kernel.get(), kernel->channel.get(), 0));
    if (!kernel->queue) {
        return context.device().refusal(
            errno, 0, "cannot create a CQ",
            "ask for a smaller one, or raise the limit on locked memory");
    }
    return std::make_unique<CompletionQueue>(context, std::move(kernel), options);
}

CompletionQueue::CompletionQueue(Context& context, std::shared_ptr<KernelCq> kernel,
                                 const verbs::CompletionQueueOptions& options)
    : verbs::CompletionQueue(verbs::HandleKind::completion_queue, options.consumer_context),
      Resource(context, &verbs::DeviceUsage::completion_queues),
      kernel_(std::move(kernel)) {
    if (options.on_wake) {
        on_wake_ = std::make_shared<WakeHandler>(options.on_wake);
        watcher_.emplace(context.device().loop(), kernel_->channel->fd, [this] { wake(); });
    }
}

size_t CompletionQueue::poll(std::span<verbs::Completion> completions) {
    std::array<ibv_wc, kPollBatch> entries;
    size_t filled = 0;
    while (kernel_ && filled < completions.size()) {
        const int wanted = static_cast<int>(std::min(kPollBatch, completions.size() - filled));
        const int count = ibv_poll_cq(kernel_->queue.get(), wanted, entries.data());
        for (int i = 0; i < count; ++i) {
            if (const auto completion = translate(entries[i])) {
                completions[filled++] = *completion;
            }
        }
        if (count < wanted) {
            break;
        }
    }
    return filled;
}

void CompletionQueue::arm(verbs::WakeOn condition) {
    if (kernel_ && kernel_->channel) {
        context()->arm(*kernel_, condition);
    }
}

void CompletionQueue::release() {
    watcher_.reset();
    kernel_.reset();
}

void CompletionQueue::wake() {
    if (take_woken_queue(*kernel_->channel) != nullptr) {
        const auto on_wake = on_wake_;  // it may destroy this CQ
        (*on_wake)(consumer_context());
    } else if (errno != EAGAIN) {
        watcher_->stop();  // the device has gone, and the descriptor stays hung up
    }
}

// Empty for the provider's own work, and the leftovers of a queue pair that was reset or destroyed.
std::optional<verbs::Completion> CompletionQueue::translate(const ibv_wc& entry) {
    WorkTable* table = context()->work().find(entry.wr_id);
    const auto work = table == nullptr ? std::nullopt : table->take(entry.wr_id);
    QueuePair* queue_pair = context()->find_queue_pair(verbs::QpNumber{entry.qp_num});
    if (!work || queue_pair == nullptr) {
        return std::nullopt;
    }
    if (work->purpose != Purpose::consumer) {
        queue_pair->complete_own(*work, entry.status);
        return std::nullopt;
    }
    verbs::Completion completion{
        .id = work->id,
        .status = to_status(entry.status),
        .opcode = work->opcode,
        .flags = work->flags & Flags{verbs::WorkFlag::consumer0, verbs::WorkFlag::consumer1},
        .queue_pair_context = queue_pair->consumer_context()};
    if (completion.status != WorkStatus::success) {
        queue_pair->note_failure();
    } else if (work->opcode == verbs::Opcode::receive) {
        describe_receive(entry, completion);
    } else {
        completion.length = work->read_length;
    }
    return completion;
}

}  // namespace twinpath::ibverbs
