#include "hca_emu/work_queues.hpp"

#include "hca_emu/limits.hpp"

namespace twinpath::emu {
namespace {

using verbs::Opcode;
using verbs::WorkFlag;
using verbs::WorkStatus;

constexpr Flags<WorkFlag> kConsumerFlags{WorkFlag::consumer0, WorkFlag::consumer1};

bool is_allowed(Opcode opcode, verbs::QpType type) {
    switch (opcode) {
        case Opcode::send:
        case Opcode::send_with_immediate:
            return true;
        case Opcode::send_with_invalidate:
        case Opcode::rdma_write:
        case Opcode::rdma_write_with_immediate:
        case Opcode::rdma_read:
        case Opcode::compare_and_swap:
        case Opcode::fetch_and_add:
        case Opcode::local_invalidate:
        case Opcode::bind_window:
            return type == verbs::QpType::reliable_connection;
        case Opcode::receive:
        case Opcode::receive_rdma_write_with_immediate:
            break;
    }
    return false;
}

void copy_inline(std::span<const verbs::LocalSegment> segments, std::vector<std::byte>& data) {
    data.clear();
    for (const verbs::LocalSegment& segment : segments) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): inline segments hold pointers
        const auto* start = reinterpret_cast<const std::byte*>(segment.address);
        data.insert(data.end(), start, start + segment.length);
    }
}

}  // namespace

WorkQueues::WorkQueues(Engine& engine, QueuePairControl& control, verbs::QpNumber number,
                       DomainId domain, const verbs::QueuePairOptions& options)
    : engine_(engine),
      control_(control),
      number_(number),
      options_(options),
      send_completions_(static_cast<CompletionQueue&>(*options.send_completions)),
      receive_completions_(static_cast<CompletionQueue&>(*options.receive_completions)),
      sends_(options.send_depth),
      own_receives_(domain, options.receive_depth, options.max_segments),
      receives_(options.shared_receives == nullptr
                    ? own_receives_
                    : static_cast<SharedReceiveQueue*>(options.shared_receives)->queue()),
      memory_(engine.regions, {domain, number}, [this] { on_dma_fault(); }),
      receive_memory_(engine.regions, {receives_.domain(), number}, [this] { on_dma_fault(); }) {
    sends_.for_each_slot([&](SendWork& work) {
        work.segments.reserve(options.max_segments);
        work.inline_data.reserve(options.max_inline_bytes);
    });
    receive_.segments.reserve(kMaxSegments);
}

Result<void> WorkQueues::check_send(const verbs::SendRequest& request, size_t earlier) const {
    const uint64_t length = total_length(request.segments);
    if (!is_allowed(request.opcode, options_.type)) {
        return Error{Errc::invalid_argument,
                     "this kind of queue pair cannot send that opcode; use another"};
    }
    TWINPATH_TRY(
        check_range("the number of segments", request.segments.size(), 0, options_.max_segments));
    TWINPATH_TRY(check_range("the length of the message", length, 0, kMaxMessageSize));
    if (is_atomic(request.opcode) && length != sizeof(uint64_t)) {
        return Error{Errc::invalid_argument,
                     "an atomic returns 8 bytes; give it a local buffer of that size"};
    }
    if (request.opcode == Opcode::bind_window && request.binding == nullptr) {
        return Error{Errc::invalid_argument, "the request has no binding; give it one"};
    }
    if (request.flags.has(WorkFlag::inline_data)) {
        if (fetches(request.opcode)) {
            return Error{Errc::invalid_argument,
                         "a READ or an atomic cannot be inline; give it registered memory"};
        }
        TWINPATH_TRY(
            check_range("the length of inline data", length, 0, options_.max_inline_bytes));
    }
    if (sends_.size() + earlier >= sends_.capacity()) {
        return Error{Errc::exhausted, "the send queue is full; wait for a completion"};
    }
    return {};
}

SendWork& WorkQueues::post_send(const verbs::SendRequest& request) {
    SendWork& work = sends_.push();
    work.id = request.id;
    work.opcode = request.opcode;
    work.flags = request.flags;
    work.length = static_cast<uint32_t>(total_length(request.segments));
    work.remote = request.remote;
    work.immediate = request.immediate;
    work.invalidate = request.invalidate;
    work.compare = request.compare;
    work.swap_or_add = request.swap_or_add;
    work.posted_at = engine_.scheduler.now();
    if (request.binding != nullptr) {
        work.binding = *request.binding;
    }
    if (request.destination != nullptr) {
        work.destination = *request.destination;
    }
    if (request.flags.has(WorkFlag::inline_data)) {
        copy_inline(request.segments, work.inline_data);
    } else {
        work.segments.assign(request.segments.begin(), request.segments.end());
    }
    return work;
}

std::optional<Pieces> WorkQueues::payload_of(SendWork& work, size_t offset, size_t length) {
    if (length == 0) {
        return Pieces();
    }
    if (work.flags.has(WorkFlag::inline_data)) {
        inline_piece_ = Bytes(work.inline_data).subspan(offset, length);
        return Pieces(&inline_piece_, 1);
    }
    return memory_.find(work.segments, offset, length,
                        fetches(work.opcode) ? verbs::Access::local_write : kLocalRead);
}

WorkStatus WorkQueues::carry_out(const SendWork& work) {
    if (work.opcode == Opcode::bind_window) {
        return memory_.bind(work.binding) ? WorkStatus::success : WorkStatus::window_bind_error;
    }
    return memory_.invalidate(work.invalidate) ? WorkStatus::success
                                               : WorkStatus::local_protection_error;
}

void WorkQueues::complete_oldest_send(WorkStatus status) {
    const SendWork& work = sends_.front();
    if (engine_.on_work_done) {
        engine_.on_work_done(
            {work.opcode, status, work.length, engine_.scheduler.now() - work.posted_at});
    }
    if (status != WorkStatus::success || !work.flags.has(WorkFlag::unsignalled)) {
        const verbs::Completion completion{
            .id = work.id,
            .status = status,
            .opcode = work.opcode,
            .flags = work.flags & kConsumerFlags,
            .queue_pair_context = options_.consumer_context,
            .length = fetches(work.opcode) ? work.length : 0,
        };
        send_completions_.add(number_, completion, work.flags.has(WorkFlag::local_solicited));
    }
    sends_.pop();
}

Result<void> WorkQueues::post_receive(const verbs::ReceiveRequest& request) {
    if (options_.shared_receives != nullptr) {
        return Error{Errc::invalid_argument,
                     "the queue pair uses a shared receive queue; post the receive there"};
    }
    return own_receives_.post(request);
}

bool WorkQueues::begin_receive() {
    assert(!is_receiving_);
    is_receiving_ = receives_.take(receive_);
    return is_receiving_;
}

WorkStatus WorkQueues::fill_receive(size_t offset, ConstBytes bytes) {
    const uint64_t capacity = std::min<uint64_t>(receive_.capacity, kMaxMessageSize);
    if (!fits_within(offset, bytes.size(), capacity)) {
        return WorkStatus::local_length_error;
    }
    const std::optional<Pieces> pieces =
        receive_memory_.find(receive_.segments, offset, bytes.size(), verbs::Access::local_write);
    if (!pieces) {
        return WorkStatus::local_protection_error;
    }
    scatter(bytes, *pieces);
    return WorkStatus::success;
}

void WorkQueues::complete_receive(verbs::Completion completion, bool solicited) {
    assert(is_receiving_);
    is_receiving_ = false;
    if (engine_.on_work_done) {
        engine_.on_work_done({completion.opcode, completion.status, completion.length});
    }
    completion.id = receive_.id;
    completion.flags = receive_.flags & kConsumerFlags;
    completion.queue_pair_context = options_.consumer_context;
    receive_completions_.add(number_, completion,
                             solicited || receive_.flags.has(WorkFlag::local_solicited));
}

void WorkQueues::flush() {
    while (!sends_.empty()) {
        complete_oldest_send(WorkStatus::flushed);
    }
    // What is still in a shared queue stays there for the other queue pairs.
    while (is_receiving_ || own_receives_.take(receive_)) {
        is_receiving_ = true;
        complete_receive({.status = WorkStatus::flushed, .opcode = Opcode::receive});
    }
}

void WorkQueues::discard() {
    sends_.clear();
    own_receives_.clear();
    is_receiving_ = false;
    send_completions_.remove_entries_of(number_);
    receive_completions_.remove_entries_of(number_);
}

void WorkQueues::on_dma_fault() {
    ++engine_.counters.dma_faults;
    control_.raise(verbs::EventKind::dma_fault);
}

}  // namespace twinpath::emu
