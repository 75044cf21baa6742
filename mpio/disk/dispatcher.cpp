#include "mpio/disk/dispatcher.hpp"

#include "transport/io/log.hpp"

namespace twinpath::mpio {
namespace {

constexpr Duration kExpiryInterval = 20ms;
// Less than another host needs to take a disk over, use it and give it up.
constexpr Duration kTrustInKey = 100ms;

}  // namespace

Dispatcher::Dispatcher(const DiskParts& disk, Bytes zeros)
    : disk_(disk),
      zeros_(zeros),
      dispatch_(disk.scheduler, [this] { dispatch(); }),
      expiry_(disk.scheduler, [this] { expire(); }) {}

void Dispatcher::on_room() {
    if (!disk_.backlog.empty()) {
        dispatch_.schedule();
    }
}

void Dispatcher::dispatch() {
    Backlog::Queue& reads = disk_.backlog.reads();
    Backlog::Queue& writes = disk_.backlog.writes();
    if (disk_.reservations.has_lost_key()) {
        disk_.backlog.fail_waiting(IoStatus::reservation_conflict, [](const Request& request) {
            return modifies_disk(request.operation);
        });
    }
    const bool may_write = !disk_.fence.blocks_writes();
    for (;;) {
        const bool has_write = may_write && !writes.empty() && !disk_.cache.blocks_writes();
        if (!has_write && reads.empty()) {
            break;
        }
        const bool write_first =
            has_write && (reads.empty() || writes.submitted_at() < reads.submitted_at());
        if (!dispatch_one(write_first ? writes : reads)) {
            break;
        }
    }
    const bool something_waits = !disk_.backlog.empty() || disk_.fence.has_doubt();
    if (something_waits && disk_.options.no_path_timeout && !expiry_.armed()) {
        expiry_.arm_after(kExpiryInterval);
    }
}

bool Dispatcher::dispatch_one(Backlog::Queue& queue) {
    DiskPath* path =
        selector_.choose(disk_.roster.paths(), disk_.options.policy, disk_.scheduler.now());
    if (path == nullptr) {
        count_credit_stalls();
        return false;
    }
    Fragment& fragment = disk_.backlog.take_next(queue, *path);
    const bool needs_entry = &queue == &disk_.backlog.writes() && !path->is_in_ledger;
    if (const Result<void> entered = needs_entry ? disk_.ledger.enter_paths() : Result<void>{};
        !entered) {
        log::error("disk {} takes no write: {}", disk_.roster.disk_name(), entered.error().message);
        disk_.backlog.finish(fragment, IoStatus::device_error);
    } else {
        send(fragment, *path);
    }
    return true;
}

void Dispatcher::count_credit_stalls() const {
    for (const auto& path : disk_.roster.paths()) {
        if (path->can_carry_io() && !path->path().session().channel().can_send_command()) {
            ++path->credit_stalls;
        }
    }
}

// Once the host that preempted us has left, nothing is reserved. The target then refuses only the
// one command that it answers with the news, and takes any that were sent along with it.
bool Dispatcher::may_have_missed_preemption(const DiskPath& path) const {
    return disk_.reservations.key() != kNoKey &&
           disk_.scheduler.now() - path.informed_until > kTrustInKey;
}

void Dispatcher::send(Fragment& fragment, DiskPath& path) {
    if (modifies_disk(fragment.request->operation) && may_have_missed_preemption(path)) {
        path.is_being_asked = true;
        fragment.prepare_question(path);
        return hand_to_path(fragment);
    }
    // A flush through one node need not reach the cache of another.
    fragment.is_durable =
        modifies_disk(fragment.request->operation) &&
        (fragment.request->force_unit_access || disk_.roster.membership().spans_nodes());
    fragment.prepare(path, zeros_);
    fragment.allow_immediate_data = fragment.direction == srp::DataDirection::to_target &&
                                    disk_.fence.method() != FenceMethod::reset;
    fragment.sent_at = disk_.scheduler.now();
    fragment.depth_when_sent = path.commands_in_flight + 1;
    disk_.cache.note_sent(fragment);
    hand_to_path(fragment);
}

void Dispatcher::hand_to_path(Fragment& fragment) {
    DiskPath& path = *fragment.path;
    ++path.commands_in_flight;
    path.bytes_in_flight += fragment.data.size();
    ++commands_sent_;
    path.path().submit(fragment);
}

void Dispatcher::expire() {
    const bool has_failed = disk_.roster.state() == DiskState::failed;
    disk_.backlog.fail_waiting(IoStatus::no_path, [&](const Request& request) {
        return has_failed || disk_.roster.is_overdue(request);
    });
    if (disk_.completions.outstanding() > 0) {
        dispatch_.schedule();
    }
}

}  // namespace twinpath::mpio
