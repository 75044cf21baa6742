#include "hca_emu/completion_queue.hpp"

#include "hca_emu/limits.hpp"

namespace twinpath::emu {

Result<std::unique_ptr<verbs::CompletionChannel>> CompletionChannel::create(
    ResourceOwner& owner, verbs::ConsumerContext consumer_context) {
    Result<Doorbell> doorbell = Doorbell::create();
    TWINPATH_TRY(doorbell);
    return std::make_unique<CompletionChannel>(owner, consumer_context, *std::move(doorbell));
}

CompletionChannel::CompletionChannel(ResourceOwner& owner, verbs::ConsumerContext consumer_context,
                                     Doorbell doorbell)
    : HandleResource(owner, consumer_context), doorbell_(std::move(doorbell)) {}

std::optional<verbs::ConsumerContext> CompletionChannel::take_event() {
    if (woken_.empty()) {
        return std::nullopt;
    }
    const CompletionQueue& queue = *woken_.front();
    remove_event(queue);
    return queue.consumer_context();
}

void CompletionChannel::add_event(const CompletionQueue& queue) {
    if (woken_.empty()) {
        doorbell_.ring();
    }
    if (std::ranges::find(woken_, &queue) == woken_.end()) {
        woken_.push_back(&queue);
    }
}

void CompletionChannel::remove_event(const CompletionQueue& queue) {
    if (std::erase(woken_, &queue) > 0 && woken_.empty()) {
        doorbell_.silence();
    }
}

Result<std::unique_ptr<verbs::CompletionQueue>> CompletionQueue::create(
    ResourceOwner& owner, const verbs::CompletionQueueOptions& options) {
    TWINPATH_TRY(check_range("the capacity of the CQ", options.capacity, 1, kMaxCompletions));
    if (options.channel != nullptr) {
        TWINPATH_TRY(owner.check_owns(*options.channel, "completion channel"));
        if (options.on_wake) {
            return Error{Errc::invalid_argument,
                         "the CQ has both a callback and a channel; give it only one"};
        }
    }
    return std::make_unique<CompletionQueue>(owner, options);
}

CompletionQueue::CompletionQueue(ResourceOwner& owner, const verbs::CompletionQueueOptions& options)
    : HandleResource(owner, options.consumer_context),
      entries_(options.capacity),
      on_wake_(std::make_shared<decltype(options.on_wake)>(options.on_wake)),
      channel_(static_cast<CompletionChannel*>(options.channel)),
      wake_(engine().scheduler, [this] { wake(); }),
      fail_queue_pairs_(engine().scheduler,
                        [this] { resource_owner().fail_dependents_of(*this); }) {
    ++engine().completion_queues;
}

size_t CompletionQueue::poll(std::span<verbs::Completion> completions) {
    const size_t count = std::min(completions.size(), entries_.size());
    for (verbs::Completion& completion : completions.first(count)) {
        completion = entries_.front().completion;
        entries_.pop();
    }
    return count;
}

void CompletionQueue::arm(verbs::WakeOn condition) {
    if (armed_ != verbs::WakeOn::any) {
        armed_ = condition;
    }
}

Result<void> CompletionQueue::resize(uint32_t capacity) {
    TWINPATH_TRY(check_live());
    TWINPATH_TRY(check_range("the capacity of the CQ", capacity,
                             std::max<size_t>(entries_.size(), 1), kMaxCompletions));
    Ring<Entry> resized(capacity);
    for (; !entries_.empty(); entries_.pop()) {
        resized.push() = entries_.front();
    }
    entries_ = std::move(resized);
    return {};
}

void CompletionQueue::add(verbs::QpNumber source, const verbs::Completion& completion,
                          bool solicited) {
    if (has_overrun_ || entries_.full()) {
        overrun();
        return;
    }
    entries_.push() = {completion, source};
    const bool urgent = solicited || completion.status != verbs::WorkStatus::success;
    if (armed_ == verbs::WakeOn::any || (armed_ && urgent)) {
        armed_.reset();
        wake_.schedule();
    }
}

void CompletionQueue::remove_entries_of(verbs::QpNumber source) {
    entries_.erase_if([source](const Entry& entry) { return entry.source == source; });
}

void CompletionQueue::on_release() {
    wake_.cancel();
    fail_queue_pairs_.cancel();
    if (channel_ != nullptr) {
        channel_->remove_event(*this);
    }
    --engine().completion_queues;
}

void CompletionQueue::wake() {
    if (channel_ != nullptr) {
        channel_->add_event(*this);
    } else if (const auto on_wake = on_wake_; *on_wake) {
        (*on_wake)(consumer_context());
    }
}

void CompletionQueue::overrun() {
    fail_queue_pairs_.schedule();
    if (!std::exchange(has_overrun_, true)) {
        ++engine().counters.cq_overruns;
        raise_event(verbs::EventKind::cq_overrun);
    }
}

}  // namespace twinpath::emu
