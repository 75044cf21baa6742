#include "transport/ibverbs/queue_pair.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "transport/ibverbs/completion_queue.hpp"
#include "transport/ibverbs/work_requests.hpp"
#include "transport/io/log.hpp"

namespace twinpath::ibverbs {
namespace {

using verbs::Opcode;
using verbs::QpState;
using verbs::WorkFlag;

constexpr size_t kMaxDestinations = 1024;

QpState to_state(ibv_qp_state state) {
    switch (state) {
        case IBV_QPS_RESET:
            return QpState::reset;
        case IBV_QPS_INIT:
            return QpState::init;
        case IBV_QPS_RTR:
            return QpState::ready_to_receive;
        case IBV_QPS_RTS:
        case IBV_QPS_SQD:
            return QpState::ready_to_send;
        default:
            return QpState::error;
    }
}

uint32_t send_queue_depth(const verbs::QueuePairOptions& options) {
    const uint64_t own = uint64_t{options.max_loans} * Staging::kRequestsPerLoan;
    return static_cast<uint32_t>(std::min<uint64_t>(options.send_depth + own, UINT32_MAX));
}

}  // namespace

Result<std::unique_ptr<verbs::QueuePair>> QueuePair::create(
    Context& context, const std::shared_ptr<ibv_pd>& domain,
    const verbs::QueuePairOptions& options) {
    TWINPATH_TRY(check_queue_size(context.device().attributes(),
                                  std::max(send_queue_depth(options), options.receive_depth),
                                  options.max_segments));
    const auto send_completions = context.own<CompletionQueue>(options.send_completions);
    const auto receive_completions = context.own<CompletionQueue>(options.receive_completions);
    TWINPATH_TRY(send_completions);
    TWINPATH_TRY(receive_completions);
    Kernel kernel{domain, (*send_completions)->kernel(), (*receive_completions)->kernel()};
    if (options.shared_receives != nullptr) {
        const auto shared = context.own<SharedReceiveQueue>(options.shared_receives);
        TWINPATH_TRY(shared);
        kernel.shared_receives = (*shared)->kernel();
    }
    ibv_qp_init_attr wanted{
        .qp_context = options.consumer_context,
        .send_cq = kernel.send_completions->queue.get(),
        .recv_cq = kernel.receive_completions->queue.get(),
        .srq = kernel.shared_receives ? kernel.shared_receives->queue.get() : nullptr,
        .cap = {.max_send_wr = send_queue_depth(options),
                .max_recv_wr = options.receive_depth,
                .max_send_sge = options.max_segments,
                .max_recv_sge = options.max_segments,
                .max_inline_data = options.max_inline_bytes},
        .qp_type = options.type == verbs::QpType::reliable_connection ? IBV_QPT_RC : IBV_QPT_UD};
    kernel.queue_pair.reset(ibv_create_qp(domain.get(), &wanted));
    if (!kernel.queue_pair) {
        return context.device().refusal(
            errno, 0, "cannot create a queue pair",
            "ask for smaller queues, or raise the limit on locked memory");
    }
    auto created = std::make_unique<QueuePair>(context, std::move(kernel), options);
    if (options.max_loans > 0) {
        TWINPATH_ASSIGN(created->staging_,
                        Staging::create(context.device(), *domain, *created, options.max_loans));
    }
    return created;
}

QueuePair::QueuePair(Context& context, Kernel kernel, const verbs::QueuePairOptions& options)
    : verbs::QueuePair(verbs::HandleKind::queue_pair, options.consumer_context),
      Resource(context, &verbs::DeviceUsage::queue_pairs),
      kernel_(std::move(kernel)),
      options_(options),
      number_(verbs::QpNumber{kernel_->queue_pair->qp_num}),
      sends_(std::in_place, context.work(), send_queue_depth(options),
             WorkTable::Completes::in_order),
      receives_(std::in_place, context.work(), options.receive_depth,
                WorkTable::Completes::in_any_order) {
    const verbs::PortAttributes port = context.device().query_port();
    max_message_size_ = is_datagram() ? to_underlying(port.active_mtu) : port.max_message_size;
    context.queue_pairs()[number_] = this;
}

void QueuePair::release() {
    if (kernel_) {
        if (staging_) {
            move_to_error();
            staging_->close();
        }
        context()->queue_pairs().erase(number_);
        sends_.reset();
        receives_.reset();
        kernel_.reset();
    }
}

verbs::QueuePairStatus QueuePair::query() const {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr unused{};
    if (!kernel_ || ibv_query_qp(kernel_->queue_pair.get(), &attributes,
                                 IBV_QP_STATE | IBV_QP_PATH_MTU, &unused) != 0) {
        return {.state = QpState::error};
    }
    verbs::QueuePairStatus status{.state = to_state(attributes.qp_state)};
    if (attributes.path_mtu >= IBV_MTU_256) {
        status.mtu = verbs::mtu_of_code(attributes.path_mtu);
    }
    return status;
}

bool QueuePair::completes_on(const KernelCq& queue) const {
    return kernel_->send_completions.get() == &queue ||
           kernel_->receive_completions.get() == &queue;
}

Result<void> QueuePair::require_state(QpState wanted) const {
    if (!kernel_) {
        return closed_handle();
    }
    if (state_ != wanted) {
        return Error{Errc::invalid_state,
                     fmt::format("the queue pair's state is {}, and must be {}", describe(state_),
                                 describe(wanted))};
    }
    return {};
}

Result<void> QueuePair::modify(QpState from, ibv_qp_attr attributes, int mask) {
    TWINPATH_TRY(require_state(from));
    const QpState to = to_state(attributes.qp_state);
    if (const int error =
            ibv_modify_qp(kernel_->queue_pair.get(), &attributes, mask | IBV_QP_STATE)) {
        return system_error(error, fmt::format("cannot move a queue pair to {}", describe(to)));
    }
    state_ = to;
    return {};
}

Result<void> QueuePair::move_to_init(const verbs::InitAttributes& attributes) {
    TWINPATH_TRY(require_state(QpState::reset));
    const Traits& traits = context()->device().traits();
    pkey_index_ = traits.pkey_index;
    return modify(
        QpState::reset,
        {.qp_state = IBV_QPS_INIT,
         .qkey = to_underlying(attributes.queue_key),
         .qp_access_flags = to_access_flags(attributes.remote_access),
         .pkey_index = pkey_index_,
         .port_num = traits.port_number},
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
}

Result<void> QueuePair::join_partition(uint16_t pkey_index) {
    if (std::exchange(pkey_index_, pkey_index) == pkey_index) {
        return {};
    }
    return modify(QpState::init, {.qp_state = IBV_QPS_INIT, .pkey_index = pkey_index},
                  IBV_QP_PKEY_INDEX);
}

Result<ibv_ah_attr> QueuePair::route_to(const IpAddress& peer) const {
    const Result<const Attachment*> attachment = context()->device().attachment();
    TWINPATH_TRY(attachment);
    return (*attachment)->route_to(peer);
}

Result<void> QueuePair::move_to_ready_to_receive(const verbs::ReceiveAttributes& attributes) {
    TWINPATH_TRY(require_state(QpState::init));
    if (is_datagram()) {
        return modify(QpState::init, {.qp_state = IBV_QPS_RTR}, 0);
    }
    const Result<ibv_ah_attr> route = route_to(attributes.peer);
    TWINPATH_TRY(route);
    return modify(QpState::init,
                  {.qp_state = IBV_QPS_RTR,
                   .path_mtu = to_mtu_code(attributes.mtu),
                   .rq_psn = attributes.expected_psn.value(),
                   .dest_qp_num = to_underlying(attributes.peer_queue_pair),
                   .ah_attr = *route,
                   .max_dest_rd_atomic = attributes.responder_resources,
                   .min_rnr_timer = attributes.rnr_timer_code},
                  IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV |
                      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

Result<void> QueuePair::move_to_ready_to_send(const verbs::SendAttributes& attributes) {
    constexpr int kReliableOnly =
        IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    return modify(QpState::ready_to_receive,
                  {.qp_state = IBV_QPS_RTS,
                   .sq_psn = attributes.first_psn.value(),
                   .max_rd_atomic = attributes.initiator_depth,
                   .timeout = attributes.ack_timeout_code,
                   .retry_cnt = attributes.retry_count,
                   .rnr_retry = attributes.rnr_retry_count},
                  IBV_QP_SQ_PSN | (is_datagram() ? 0 : kReliableOnly));
}

void QueuePair::move_to_error() {
    if (state_ == QpState::reset) {
        // The kernel has no transition from reset to error.
        std::ignore = move_to_init({.remote_access = {}});
    }
    // This fails only if the device has gone, and then nothing runs any more.
    std::ignore = modify(state_, {.qp_state = IBV_QPS_ERR}, 0);
    state_ = QpState::error;
}

void QueuePair::move_to_reset() {
    if (modify(state_, {.qp_state = IBV_QPS_RESET}, 0)) {
        sends_->discard_all();
        receives_->discard_all();
        if (staging_) {
            staging_->close();
        }
    }
}

void QueuePair::note_failure() {
    if (state_ != QpState::error) {
        move_to_error();  // flushes the receives that were posted since; see post_receive()
    }
}

Result<void> QueuePair::check(const verbs::SendRequest& request, uint64_t length) const {
    if (length > max_message_size_) {
        return Error{
            Errc::invalid_argument,
            fmt::format("the message is too long; send at most {} bytes", max_message_size_)};
    }
    if (request.flags.has(WorkFlag::inline_data) &&
        (length > options_.max_inline_bytes || fetches(request.opcode))) {
        return Error{Errc::invalid_argument,
                     fmt::format("only a SEND or WRITE of at most {} bytes can be inline",
                                 options_.max_inline_bytes)};
    }
    if (is_atomic(request.opcode) && length != sizeof(uint64_t)) {
        return Error{Errc::invalid_argument, "an atomic needs 8 bytes for its result"};
    }
    const bool is_plain_send =
        request.opcode == Opcode::send || request.opcode == Opcode::send_with_immediate;
    if (is_datagram() && (!is_plain_send || request.destination == nullptr)) {
        return Error{Errc::invalid_argument, "a UD queue pair takes only SENDs with a destination"};
    }
    return {};
}

Result<ibv_ah*> QueuePair::address_handle(const IpAddress& destination) {
    auto& known = kernel_->destinations;
    if (const auto found = known.find(destination); found != known.end()) {
        return found->second.get();
    }
    if (known.size() == kMaxDestinations) {
        return Error{Errc::exhausted,
                     fmt::format("a UD queue pair reaches at most {} addresses; create another",
                                 kMaxDestinations)};
    }
    Result<ibv_ah_attr> route = route_to(destination);
    TWINPATH_TRY(route);
    Owned<ibv_ah> handle(ibv_create_ah(kernel_->domain.get(), &*route));
    if (!handle) {
        return system_error(errno, "cannot reach " + destination.to_string());
    }
    return known.emplace(destination, std::move(handle)).first->second.get();
}

Result<void> QueuePair::post_send(const verbs::SendRequest& request) {
    if (!kernel_ || state_ != QpState::error) {
        TWINPATH_TRY(require_state(QpState::ready_to_send));
    }
    SegmentList segments;
    TWINPATH_TRY(segments.assign(request.segments, options_.max_segments));
    TWINPATH_TRY(check(request, segments.length()));
    ibv_send_wr work{.sg_list = segments.entries(),
                     .num_sge = segments.count(),
                     .send_flags = to_send_flags(request.flags)};
    TWINPATH_TRY(set_operation(work, request));
    if (is_datagram()) {
        const Result<ibv_ah*> handle = address_handle(request.destination->address);
        TWINPATH_TRY(handle);
        work.wr.ud = {*handle, to_underlying(request.destination->queue_pair),
                      to_underlying(request.destination->queue_key)};
    }
    const auto read_length = static_cast<uint32_t>(fetches(request.opcode) ? segments.length() : 0);
    context()->prepare_to_post(request.flags);
    return post(work, {request.id, request.opcode, request.flags, read_length});
}

Result<void> QueuePair::post(ibv_send_wr& work, const PostedWork& posted) {
    TWINPATH_TRY(sends_->add(posted, [&](uint64_t wr_id) {
        work.wr_id = wr_id;
        ibv_send_wr* refused = nullptr;
        return ibv_post_send(kernel_->queue_pair.get(), &work, &refused);
    }));
    follows_own_work_ = posted.purpose != Purpose::consumer;
    return {};
}

Result<void> QueuePair::post_own(ibv_send_wr& work, const PostedWork& posted) {
    TWINPATH_TRY(require_state(QpState::ready_to_send));
    return post(work, posted);
}

// The consumer learns of a failure when its own work is flushed.
void QueuePair::complete_own(const PostedWork& work, ibv_wc_status status) {
    if (status != IBV_WC_SUCCESS) {
        if (status != IBV_WC_WR_FLUSH_ERR) {
            log::warning("{} cannot bind or invalidate a memory window: {}",
                         context()->device().attributes().model, ibv_wc_status_str(status));
        }
        note_failure();
    } else if (work.purpose == Purpose::invalidate) {
        staging_->on_invalidated(static_cast<uint32_t>(work.id));
    }
}

Result<void> QueuePair::post_receive(const verbs::ReceiveRequest& request) {
    if (!kernel_ || state_ == QpState::reset) {
        return require_state(QpState::init);
    }
    if (uses_shared_receives()) {
        return Error{Errc::invalid_argument,
                     "the queue pair has a shared receive queue; post the receive there"};
    }
    context()->prepare_to_post(request.flags);
    TWINPATH_TRY(post_receive_on(kernel_->queue_pair.get(), ibv_post_recv, *receives_, request,
                                 options_.max_segments));
    if (state_ == QpState::error) {
        // Soft-RoCE has no doorbell for receives. It flushes them only on entering this state.
        move_to_error();
    }
    return {};
}

}  // namespace twinpath::ibverbs
