#include "mpio/disk/backlog.hpp"

namespace twinpath::mpio {
namespace {

bool is_fully_issued(const Request& request) {
    return !request.is_linked();
}

}  // namespace

Instant Backlog::Queue::submitted_at() const {
    const Request& next = retries_.empty() ? requests_.front() : *retries_.front().request;
    return next.progress.submitted_at;
}

Backlog::Queue& Backlog::queue_for(const Request& request) {
    return modifies_disk(request.operation) ? writes_ : reads_;
}

void Backlog::add(Request& request) {
    queue_for(request).requests_.push_back(request);
    handlers_.on_work();
}

Fragment& Backlog::take_next(Queue& queue, const DiskPath& path) {
    return queue.retries_.empty() ? cut_fragment(queue.requests_.front(), path)
                                  : take_front(queue.retries_);
}

Fragment& Backlog::cut_fragment(Request& request, const DiskPath& path) {
    if (free_fragments_.empty()) {
        free_fragments_.push_back(fragments_.emplace_back(
            scheduler_, handlers_.on_outcome, std::bind_front(&Backlog::requeue, this)));
    }
    Request::Progress& progress = request.progress;
    Fragment& fragment = take_front(free_fragments_);
    fragment.cut_from(request, progress.bytes_issued, path);
    ++progress.open_fragments;
    progress.bytes_issued += fragment.remaining;
    if (progress.bytes_issued == request.length) {
        request.unlink();
    }
    return fragment;
}

void Backlog::requeue(Fragment& fragment) {
    fragment.unlink();
    queue_for(*fragment.request).retries_.push_back(fragment);
    handlers_.on_work();
}

void Backlog::requeue_after(Fragment& fragment, Duration delay) {
    if (delay == 0s) {
        return requeue(fragment);
    }
    delayed_.push_back(fragment);
    fragment.retry_delay.arm_after(delay);
}

void Backlog::requeue_fenced(IntrusiveList<Fragment>& writes) {
    writes_.retries_.splice(writes_.retries_.end(), writes);
    handlers_.on_work();
}

// A flush may report a loss before this request completes, and so not cover its earlier parts.
bool Backlog::must_start_over(const Request& request) const {
    const Request::Progress& progress = request.progress;
    return progress.losses_at_first_part &&
           *progress.losses_at_first_part != cache_.losses().count &&
           progress.open_fragments == 0 && progress.status == IoStatus::ok &&
           is_fully_issued(request);
}

void Backlog::finish(Fragment& fragment, IoStatus status) {
    Request& request = *fragment.request;
    fragment.retry_delay.cancel();
    free_fragments_.push_front(fragment);
    --request.progress.open_fragments;
    if (status == IoStatus::ok && must_start_over(request)) {
        request.progress.bytes_issued = 0;
        request.progress.losses_at_first_part.reset();
        writes_.requests_.push_front(request);
        return handlers_.on_work();
    }
    if (status != IoStatus::ok || is_fully_issued(request)) {
        finish_issuing(request, status);
    }
}

void Backlog::finish_issuing(Request& request, IoStatus status) {
    request.unlink();
    if (request.progress.status == IoStatus::ok) {
        request.progress.status = status;
    }
    if (request.progress.open_fragments == 0) {
        completions_.add(request);
    }
}

void Backlog::fail_waiting(IoStatus status,
                           const std::function<bool(const Request&)>& has_expired) {
    const auto is_expired = [&](const Fragment& fragment) {
        return has_expired(*fragment.request);
    };
    IntrusiveList<Fragment> expired;
    fence_.give_up_on(is_expired, expired);
    for (IntrusiveList<Fragment>* waiting : {&reads_.retries_, &writes_.retries_, &delayed_}) {
        waiting->remove_and_dispose_if(is_expired,
                                       [&](Fragment* fragment) { expired.push_back(*fragment); });
    }
    while (!expired.empty()) {
        finish(take_front(expired), status);
    }
    for (Queue* queue : {&reads_, &writes_}) {
        while (!queue->requests_.empty() && has_expired(queue->requests_.front())) {
            finish_issuing(queue->requests_.front(), status);
        }
    }
}

}  // namespace twinpath::mpio
