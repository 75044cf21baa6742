#include "mpio/disk/outcome_handler.hpp"

#include "transport/scsi/sense.hpp"

namespace twinpath::mpio {

void OutcomeHandler::on_outcome(Fragment& fragment, const initiator::Outcome& outcome) {
    DiskPath& path = *fragment.path;
    --path.commands_in_flight;
    path.bytes_in_flight -= fragment.data.size();
    learn_from(path, outcome);
    const bool is_flush = fragment.is_flush();
    const bool is_question = fragment.is_question();
    is_timing_out_ = (is_timing_out_ || outcome.timed_out) && (is_question || !outcome.is_good());
    if (is_question) {
        path.is_being_asked = false;
        dispatcher_.dispatch_soon();
    }
    const bool is_refused = scsi::is_unsupported(outcome.sense);
    const Verdict verdict = judge(
        outcome,
        {.modifies_disk = modifies_disk(fragment.request->operation) && !is_flush && !is_question,
         .is_flush = is_flush,
         .perseveres = disk_.scheduler.now() < perseveres_until_,
         .expected_bytes = fragment.is_block_status() ? 0 : fragment.data.size(),
         .retries_so_far = fragment.retries,
         .waits_so_far = fragment.waits,
         .timeouts_so_far = fragment.timeouts});
    if (fragment.is_block_status() && verdict.action == Verdict::Action::complete) {
        // A target that will not tell may still be read, and the read reports what is wrong.
        fragment.report_extents(verdict.status == IoStatus::ok ? outcome.transferred : 0);
        return disk_.backlog.finish(fragment, IoStatus::ok);
    }
    if (verdict == Verdict{} || (is_refused && is_flush && !path.lun.caches_writes)) {
        return on_command_done(fragment);
    }
    disk_.cache.note_unacknowledged(fragment);
    if (is_refused && fragment.fall_back()) {
        return disk_.backlog.requeue(fragment);
    }
    if (is_refused && fragment.only_deallocates()) {
        return disk_.backlog.finish(fragment, IoStatus::unsupported);
    }
    if (is_flush && verdict.action == Verdict::Action::complete &&
        outcome.status == scsi::Status::check_condition &&
        outcome.sense.key != scsi::SenseKey::illegal_request) {
        disk_.cache.note_failed_flush(*fragment.request);
    }
    fragment.timeouts += outcome.timed_out ? 1 : 0;
    follow(verdict, fragment);
}

void OutcomeHandler::learn_from(DiskPath& path, const initiator::Outcome& outcome) {
    const scsi::Sense& sense = outcome.sense;
    if (sense.is_deferred) {
        return;
    }
    if (const std::optional<scsi::AccessState> access = access_state_in(sense)) {
        path.lun.access = *access;
        disk_.roster.refresh();
    } else if (sense.code == scsi::SenseCode::lun_not_supported ||
               sense.code == scsi::SenseCode::lba_out_of_range) {
        path.path().rescan();
    } else if (outcome.status == scsi::Status::reservation_conflict) {
        disk_.reservations.note_conflict(path);
    }
}

void OutcomeHandler::follow(const Verdict& verdict, Fragment& fragment) {
    const initiator::Login& login = fragment.path->path().login();
    switch (verdict.action) {
        case Verdict::Action::complete:
            return disk_.backlog.finish(fragment, verdict.status);
        case Verdict::Action::complete_in_doubt:
            disk_.fence.inherit_doubt(login);
            return disk_.backlog.finish(fragment, verdict.status);
        case Verdict::Action::fence_then_retry:
            return disk_.fence.hold(fragment, login);
        case Verdict::Action::retry:
            break;
    }
    // The deadline runs from the submission, so a path that keeps coming back cannot extend it.
    if (disk_.roster.is_overdue(*fragment.request)) {
        const bool blames_device = verdict.uses_a_retry || verdict.is_a_wait;
        return disk_.backlog.finish(fragment,
                                    blames_device ? IoStatus::device_error : IoStatus::no_path);
    }
    fragment.retries += verdict.uses_a_retry ? 1 : 0;
    fragment.waits += verdict.is_a_wait ? 1 : 0;
    disk_.backlog.requeue_after(fragment, verdict.delay);
}

void OutcomeHandler::on_command_done(Fragment& fragment) {
    DiskPath& path = *fragment.path;
    Request& request = *fragment.request;
    if (fragment.is_question()) {
        path.informed_until = disk_.scheduler.now();
        return disk_.backlog.requeue(fragment);
    }
    path.informed_until = std::max(path.informed_until, fragment.sent_at);
    if (request.operation == Operation::flush) {
        return disk_.cache.judge_flush(fragment);
    }
    if (fragment.needs_flush()) {
        fragment.prepare_flush();
        return dispatcher_.hand_to_path(fragment);
    }
    if (modifies_disk(request.operation) && !disk_.cache.note_acknowledged(fragment)) {
        return disk_.backlog.requeue(fragment);
    }
    if (modifies_disk(request.operation) && !fragment.is_durable &&
        !request.progress.losses_at_first_part) {
        request.progress.losses_at_first_part = disk_.cache.losses().count;
    }
    const Duration latency = disk_.scheduler.now() - fragment.sent_at;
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
        return disk_.backlog.requeue(fragment);
    }
    disk_.backlog.finish(fragment, IoStatus::ok);
}

}  // namespace twinpath::mpio
