// The way of a request through a disk: queue, split, send, judge, retry, complete.

#include "mpio/disk/disk.hpp"
#include "transport/io/log.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::mpio {
namespace {

constexpr Duration kExpiryInterval = 20ms;
// Less than another host needs to take a disk over, use it and give it up.
constexpr Duration kTrustInKey = 100ms;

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
    if (status == IoStatus::ok && request.operation == Operation::block_status &&
        (has_nothing_to_do || !identity().is_thin)) {
        report_all_data(request);
        return finish_issuing(request, status);
    }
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
    const bool lacks_extents =
        request.operation == Operation::block_status && request.extents.empty();
    if (lacks_buffer || lacks_extents || (request.offset | request.length) % disk.block_size != 0 ||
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
    if (reservations_.has_lost_key()) {
        fail_waiting(IoStatus::reservation_conflict,
                     [](const Request& request) { return modifies_disk(request.operation); });
    }
    const bool may_write = !fence_.blocks_writes();
    for (;;) {
        const bool has_write = may_write && !writes_.empty() && !cache_.blocks_writes();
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
    Fragment& fragment = queue.retries.empty() ? cut_fragment(queue.requests.front(), *path)
                                               : take_front(queue.retries);
    const bool needs_entry = &queue == &writes_ && !path->is_in_ledger;
    if (const Result<void> entered = needs_entry ? enter_in_ledger() : Result<void>{}; !entered) {
        log::error("disk {} takes no write: {}", name_, entered.error().message);
        finish(fragment, IoStatus::device_error);
    } else {
        send(fragment, *path);
    }
    return true;
}

// For all paths at once, so that a failover does not wait for it.
Result<void> Disk::enter_in_ledger() {
    for (const auto& path : paths_) {
        if (path->reaches_disk() && !path->is_in_ledger) {
            TWINPATH_TRY(ledger_.note_write(path->path(), name_));
            path->is_in_ledger = true;
        }
    }
    return {};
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
    fragment.cut_from(request, progress.bytes_issued, path);
    ++progress.open_fragments;
    progress.bytes_issued += fragment.remaining;
    if (progress.bytes_issued == request.length) {
        request.unlink();
    }
    return fragment;
}

// Once the host that preempted us has left, nothing is reserved. The target then refuses only the
// one command that it answers with the news, and takes any that were sent along with it.
bool Disk::may_have_missed_preemption(const DiskPath& path) const {
    return reservations_.key() != kNoKey && scheduler_.now() - path.informed_until > kTrustInKey;
}

void Disk::send(Fragment& fragment, DiskPath& path) {
    if (modifies_disk(fragment.request->operation) && may_have_missed_preemption(path)) {
        path.is_being_asked = true;
        fragment.prepare_question(path);
        return hand_to_path(fragment);
    }
    // A flush through one node need not reach the cache of another.
    fragment.is_durable = modifies_disk(fragment.request->operation) &&
                          (fragment.request->force_unit_access || membership_.spans_nodes());
    fragment.prepare(path, zeros_);
    fragment.allow_immediate_data = fragment.direction == srp::DataDirection::to_target &&
                                    fence_.method() != FenceMethod::reset;
    fragment.sent_at = scheduler_.now();
    fragment.depth_when_sent = path.commands_in_flight + 1;
    cache_.note_sent(fragment);
    hand_to_path(fragment);
}

void Disk::hand_to_path(Fragment& fragment) {
    DiskPath& path = *fragment.path;
    ++path.commands_in_flight;
    path.bytes_in_flight += fragment.data.size();
    ++commands_sent_;
    path.path().submit(fragment);
}

void Disk::on_outcome(Fragment& fragment, const initiator::Outcome& outcome) {
    DiskPath& path = *fragment.path;
    --path.commands_in_flight;
    path.bytes_in_flight -= fragment.data.size();
    learn_from(path, outcome);
    const bool is_flush = fragment.is_flush();
    const bool is_question = fragment.is_question();
    if (is_question) {
        path.is_being_asked = false;
        dispatch_.schedule();
    }
    const bool is_refused = scsi::is_unsupported(outcome.sense);
    const Verdict verdict = judge(
        outcome,
        {.modifies_disk = modifies_disk(fragment.request->operation) && !is_flush && !is_question,
         .is_flush = is_flush,
         .perseveres = scheduler_.now() < perseveres_until_,
         .expected_bytes = fragment.is_block_status() ? 0 : fragment.data.size(),
         .retries_so_far = fragment.retries,
         .waits_so_far = fragment.waits,
         .timeouts_so_far = fragment.timeouts});
    if (fragment.is_block_status() && verdict.action == Verdict::Action::complete) {
        // A target that will not tell may still be read, and the read reports what is wrong.
        fragment.report_extents(verdict.status == IoStatus::ok ? outcome.transferred : 0);
        return finish(fragment, IoStatus::ok);
    }
    if (verdict == Verdict{} || (is_refused && is_flush && !path.lun.caches_writes)) {
        return on_command_done(fragment);
    }
    cache_.note_unacknowledged(fragment);
    if (is_refused && fragment.fall_back()) {
        return requeue(fragment);
    }
    if (is_refused && fragment.only_deallocates()) {
        return finish(fragment, IoStatus::unsupported);
    }
    if (is_flush && verdict.action == Verdict::Action::complete &&
        outcome.status == scsi::Status::check_condition &&
        outcome.sense.key != scsi::SenseKey::illegal_request) {
        cache_.note_failed_flush(*fragment.request);
    }
    fragment.timeouts += outcome.timed_out ? 1 : 0;
    follow(verdict, fragment);
}

void Disk::follow(const Verdict& verdict, Fragment& fragment) {
    const initiator::Login& login = fragment.path->path().login();
    switch (verdict.action) {
        case Verdict::Action::complete:
            return finish(fragment, verdict.status);
        case Verdict::Action::complete_in_doubt:
            fence_.inherit_doubt(login);
            return finish(fragment, verdict.status);
        case Verdict::Action::fence_then_retry:
            return fence_.hold(fragment, login);
        case Verdict::Action::retry:
            break;
    }
    // The deadline runs from the submission, so a path that keeps coming back cannot extend it.
    if (is_overdue(*fragment.request)) {
        const bool blames_device = verdict.uses_a_retry || verdict.is_a_wait;
        return finish(fragment, blames_device ? IoStatus::device_error : IoStatus::no_path);
    }
    fragment.retries += verdict.uses_a_retry ? 1 : 0;
    fragment.waits += verdict.is_a_wait ? 1 : 0;
    if (verdict.delay == 0s) {
        return requeue(fragment);
    }
    delayed_.push_back(fragment);
    fragment.retry_delay.arm_after(verdict.delay);
}

void Disk::learn_from(DiskPath& path, const initiator::Outcome& outcome) {
    const scsi::Sense& sense = outcome.sense;
    if (sense.is_deferred) {
        return;
    }
    if (const std::optional<scsi::AccessState> access = access_state_in(sense)) {
        path.lun.access = *access;
        on_paths_changed();
    } else if (sense.code == scsi::SenseCode::lun_not_supported ||
               sense.code == scsi::SenseCode::lba_out_of_range) {
        path.path().rescan();
    } else if (outcome.status == scsi::Status::reservation_conflict) {
        reservations_.note_conflict(path);
    }
}

void Disk::on_command_done(Fragment& fragment) {
    DiskPath& path = *fragment.path;
    Request& request = *fragment.request;
    if (fragment.is_question()) {
        path.informed_until = scheduler_.now();
        return requeue(fragment);
    }
    path.informed_until = std::max(path.informed_until, fragment.sent_at);
    if (request.operation == Operation::flush) {
        return cache_.judge_flush(fragment);
    }
    if (fragment.needs_flush()) {
        fragment.prepare_flush();
        return hand_to_path(fragment);
    }
    if (modifies_disk(request.operation) && !cache_.note_acknowledged(fragment)) {
        return requeue(fragment);
    }
    if (modifies_disk(request.operation) && !fragment.is_durable &&
        !request.progress.losses_at_first_part) {
        request.progress.losses_at_first_part = cache_.losses().count;
    }
    const Duration latency = scheduler_.now() - fragment.sent_at;
    Selector::note_latency(path, latency, fragment.depth_when_sent);
    path.latency.add(latency);
    if (request.operation == Operation::read) {
        ++path.reads;
        path.read_bytes += fragment.covered;
    } else {
        ++path.writes;
        path.written_bytes += fragment.covered;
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

// A flush may report a loss before this request completes, and so not cover its earlier parts.
bool Disk::must_start_over(const Request& request) const {
    const Request::Progress& progress = request.progress;
    return progress.losses_at_first_part &&
           *progress.losses_at_first_part != cache_.losses().count &&
           progress.open_fragments == 0 && progress.status == IoStatus::ok &&
           is_fully_issued(request);
}

void Disk::finish(Fragment& fragment, IoStatus status) {
    Request& request = *fragment.request;
    fragment.retry_delay.cancel();
    free_fragments_.push_front(fragment);
    --request.progress.open_fragments;
    if (status == IoStatus::ok && must_start_over(request)) {
        request.progress.bytes_issued = 0;
        request.progress.losses_at_first_part.reset();
        writes_.requests.push_front(request);
        return dispatch_.schedule();
    }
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
