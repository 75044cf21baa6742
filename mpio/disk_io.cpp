// The way of a request through a disk: queue, split, send, judge, retry, complete.

#include "mpio/disk.hpp"

namespace twinpath::mpio {
namespace {

constexpr Duration kExpiryInterval = 20ms;

bool is_fully_issued(const Request& request) {
    return !request.is_linked();
}

}  // namespace

void Disk::submit(Request& request) {
    ++requests_in_flight_;
    request.progress = {.submitted_at = scheduler_.now(),
                        .losses_known = cache_.losses_known_to(request)};
    const IoStatus status = validate(request);
    const bool has_nothing_to_do = (request.length == 0 && request.operation != Operation::flush) ||
                                   (request.operation == Operation::trim && !geometry().can_trim);
    if (status != IoStatus::ok || has_nothing_to_do) {
        return finish_issuing(request, status);
    }
    queue_for(request).requests.push_back(request);
    dispatch_.schedule();
}

IoStatus Disk::validate(const Request& request) const {
    const Geometry disk = geometry();
    if (is_shut_down_) {
        return IoStatus::shut_down;
    }
    const bool lacks_buffer =
        request.buffer == nullptr && request.length != 0 &&
        (request.operation == Operation::read || request.operation == Operation::write);
    if (lacks_buffer || (request.offset | request.length) % disk.block_size != 0 ||
        !fits_within(request.offset, request.length, disk.size) ||
        (request.operation == Operation::flush && request.length != 0)) {
        return IoStatus::invalid_request;
    }
    if (disk.read_only && modifies_disk(request.operation)) {
        return IoStatus::read_only;
    }
    if (request.operation == Operation::write_zeroes && request.must_deallocate &&
        !disk.can_zero_thinly) {
        return IoStatus::unsupported;
    }
    return no_path_since_ && state() == DiskState::failed ? IoStatus::no_path : IoStatus::ok;
}

Disk::Queue& Disk::queue_for(const Request& request) {
    return modifies_disk(request.operation) ? writes_ : reads_;
}

void Disk::on_room() {
    if (!reads_.empty() || !writes_.empty()) {
        dispatch_.schedule();
    }
}

void Disk::dispatch() {
    const auto submitted_at = [](const Queue& queue) {
        const Request& first =
            queue.retries.empty() ? queue.requests.front() : *queue.retries.front().request;
        return first.progress.submitted_at;
    };
    const bool may_write = !fence_.blocks_writes();
    for (;;) {
        const bool has_write = may_write && !writes_.empty();
        if (!has_write && reads_.empty()) {
            break;
        }
        const bool write_first =
            has_write && (reads_.empty() || submitted_at(writes_) < submitted_at(reads_));
        if (!dispatch_one(write_first ? writes_ : reads_)) {
            break;
        }
    }
    const bool something_waits = !reads_.empty() || !writes_.empty() || fence_.has_doubt();
    if (something_waits && options_.no_path_timeout && !expiry_.armed()) {
        expiry_.arm_after(kExpiryInterval);
    }
}

bool Disk::dispatch_one(Queue& queue) {
    DiskPath* path = selector_.choose(paths_, options_.policy, scheduler_.now());
    if (path == nullptr) {
        count_credit_stalls();
        return false;
    }
    send(queue.retries.empty() ? cut_fragment(queue.requests.front(), *path)
                               : take_front(queue.retries),
         *path);
    return true;
}

void Disk::count_credit_stalls() {
    for (const auto& path : paths_) {
        if (path->can_carry_io() && !path->path().session().channel().can_send_command()) {
            ++path->credit_stalls;
        }
    }
}

Fragment& Disk::cut_fragment(Request& request, const DiskPath& path) {
    if (free_fragments_.empty()) {
        free_fragments_.push_back(fragments_.emplace_back(scheduler_,
                                                          std::bind_front(&Disk::on_outcome, this),
                                                          std::bind_front(&Disk::requeue, this)));
    }
    Request::Progress& progress = request.progress;
    Fragment& fragment = take_front(free_fragments_);
    fragment.request = &request;
    fragment.offset = request.offset + progress.bytes_issued;
    fragment.remaining = std::min(request.length - progress.bytes_issued,
                                  command_limit(request, path, use_write_same_));
    fragment.retries = fragment.timeouts = 0;
    ++progress.open_fragments;
    progress.bytes_issued += fragment.remaining;
    if (progress.bytes_issued == request.length) {
        request.unlink();
    }
    return fragment;
}

void Disk::send(Fragment& fragment, DiskPath& path) {
    fragment.prepare(path, use_write_same_, zeros_);
    fragment.allow_immediate_data = fragment.direction == srp::DataDirection::to_target &&
                                    fence_.method() != FenceMethod::reset;
    fragment.sent_at = scheduler_.now();
    fragment.depth_when_sent = ++path.commands_in_flight;
    fragment.writes_before = cache_.writes();
    fragment.cache_generation = cache_.generation();
    path.bytes_in_flight += fragment.data.size();
    ++commands_sent_;
    path.path().submit(fragment);
}

void Disk::on_outcome(Fragment& fragment, const initiator::Outcome& outcome) {
    DiskPath& path = *fragment.path;
    --path.commands_in_flight;
    path.bytes_in_flight -= fragment.data.size();
    learn_from(path, outcome.sense);
    if (fragment.is_write_same() && outcome.sense.key == scsi::SenseKey::illegal_request) {
        use_write_same_ = false;
        return requeue(fragment);
    }

    const Verdict verdict =
        judge(outcome, {modifies_disk(fragment.request->operation), fragment.data.size(),
                        fragment.retries, fragment.timeouts});
    fragment.timeouts += outcome.timed_out ? 1 : 0;
    switch (verdict.action) {
        case Verdict::Action::complete:
            return verdict.status == IoStatus::ok ? on_command_done(fragment)
                                                  : finish(fragment, verdict.status);
        case Verdict::Action::complete_in_doubt:
            fence_.inherit_doubt(path.path().login());
            return finish(fragment, verdict.status);
        case Verdict::Action::fence_then_retry:
            return fence_.hold(fragment, path.path().login());
        case Verdict::Action::retry:
            break;
    }
    // The deadline runs from the submission, so a path that keeps coming back cannot extend it.
    if (is_overdue(*fragment.request)) {
        return finish(fragment, verdict.uses_a_retry ? IoStatus::device_error : IoStatus::no_path);
    }
    fragment.retries += verdict.uses_a_retry ? 1 : 0;
    if (verdict.delay == 0s) {
        return requeue(fragment);
    }
    delayed_.push_back(fragment);
    fragment.retry_delay.arm_after(verdict.delay);
}

void Disk::learn_from(DiskPath& path, const scsi::Sense& sense) {
    if (const std::optional<scsi::AccessState> access = access_state_in(sense)) {
        path.lun.access = *access;
        on_paths_changed();
    } else if (sense.code == scsi::SenseCode::lun_not_supported) {
        path.path().rescan();
    }
}

void Disk::on_command_done(Fragment& fragment) {
    DiskPath& path = *fragment.path;
    const Request& request = *fragment.request;
    if (request.operation == Operation::flush) {
        const bool is_honest = cache_.note_flush(fragment.writes_before, request);
        return finish(fragment, is_honest ? IoStatus::ok : IoStatus::device_error);
    }
    const Duration latency = scheduler_.now() - fragment.sent_at;
    // Its answer was overtaken by the news that the cache it went to is lost.
    if (modifies_disk(request.operation) && fragment.cache_generation != cache_.generation()) {
        return requeue(fragment);
    }
    Selector::note_latency(path, latency, fragment.depth_when_sent);
    path.latency.add(latency);
    if (request.operation == Operation::read) {
        ++path.reads;
        path.read_bytes += fragment.covered;
    } else {
        ++path.writes;
        path.written_bytes += fragment.covered;
        if (!request.force_unit_access) {
            cache_.note_write();
        }
    }
    fragment.offset += fragment.covered;
    fragment.remaining -= fragment.covered;
    if (fragment.remaining > 0) {
        return requeue(fragment);
    }
    finish(fragment, IoStatus::ok);
}

void Disk::requeue(Fragment& fragment) {
    fragment.unlink();
    queue_for(*fragment.request).retries.push_back(fragment);
    dispatch_.schedule();
}

void Disk::finish(Fragment& fragment, IoStatus status) {
    Request& request = *fragment.request;
    fragment.retry_delay.cancel();
    free_fragments_.push_front(fragment);
    --request.progress.open_fragments;
    if (status != IoStatus::ok || is_fully_issued(request)) {
        finish_issuing(request, status);
    }
}

// No more of the request is sent, and it completes with the last of its fragments.
void Disk::finish_issuing(Request& request, IoStatus status) {
    request.unlink();
    if (request.progress.status == IoStatus::ok) {
        request.progress.status = status;
    }
    if (request.progress.open_fragments == 0) {
        completed_.push_back(request);
        deliver_.schedule();
    }
}

void Disk::deliver_completions() {
    IntrusiveList<Request> completed;
    completed.swap(completed_);
    while (!completed.empty()) {
        Request& request = take_front(completed);
        --requests_in_flight_;
        if (request_watcher_) {
            request_watcher_(request);
        }
        failed_requests_ += request.progress.status == IoStatus::ok ? 0 : 1;
        latency_.add(scheduler_.now() - request.progress.submitted_at);
        request.on_complete(request.progress.status);
    }
}

// With a path that works, a request may be behind a fence or a slow command, and gets longer.
bool Disk::is_overdue(const Request& request) const {
    if (!options_.no_path_timeout) {
        return false;
    }
    const Duration grace = has_working_path() ? 2 * options_.session.command_timeout : 0s;
    return scheduler_.now() - request.progress.submitted_at >= *options_.no_path_timeout + grace;
}

void Disk::expire() {
    const bool has_failed = state() == DiskState::failed;
    fail_waiting(IoStatus::no_path,
                 [&](const Request& request) { return has_failed || is_overdue(request); });
    if (requests_in_flight_ > 0) {
        dispatch_.schedule();
    }
}

void Disk::fail_waiting(IoStatus status, const std::function<bool(const Request&)>& has_expired) {
    const auto is_expired = [&](const Fragment& fragment) {
        return has_expired(*fragment.request);
    };
    IntrusiveList<Fragment> expired;
    fence_.give_up_on(is_expired, expired);
    for (IntrusiveList<Fragment>* waiting : {&reads_.retries, &writes_.retries, &delayed_}) {
        waiting->remove_and_dispose_if(is_expired,
                                       [&](Fragment* fragment) { expired.push_back(*fragment); });
    }
    while (!expired.empty()) {
        finish(take_front(expired), status);
    }
    for (Queue* queue : {&reads_, &writes_}) {
        while (!queue->requests.empty() && has_expired(queue->requests.front())) {
            finish_issuing(queue->requests.front(), status);
        }
    }
}

}  // namespace twinpath::mpio
