#include "mpio/reservations/reservations.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::mpio {
namespace {

using ServiceAction = scsi::ReserveOutAction;
using Answer = ReservationPort::Answer;

constexpr Duration kAdvanceInterval = 20ms;

struct TypeName {
    ReservationType type;
    std::string_view name;
};

constexpr std::array<TypeName, 6> kTypeNames{{
    {ReservationType::write_exclusive, "write-exclusive"},
    {ReservationType::exclusive_access, "exclusive-access"},
    {ReservationType::write_exclusive_registrants_only, "write-exclusive-registrants-only"},
    {ReservationType::exclusive_access_registrants_only, "exclusive-access-registrants-only"},
    {ReservationType::write_exclusive_all_registrants, "write-exclusive-all-registrants"},
    {ReservationType::exclusive_access_all_registrants, "exclusive-access-all-registrants"},
}};

bool admits_one_path(std::optional<ReservationType> type) {
    return type == ReservationType::write_exclusive || type == ReservationType::exclusive_access;
}

bool lists(const ReservationStatus& status, ReservationKey key) {
    return std::ranges::count(status.keys, key) > 0;
}

bool is_held_by(const ReservationStatus& status, ReservationKey key) {
    return status.reservation && lists(status, key) &&
           (status.reservation->holder == key || status.reservation->holder == kNoKey);
}

bool takes_reservation_commands(const DiskPath& path) {
    return path.reaches_disk() && path.monitored.answers() && !path.path().doubts_luns() &&
           (path.is_accessible() || path.lun.access == scsi::AccessState::standby);
}

size_t count_usable(const DiskPaths& paths) {
    return std::ranges::count_if(
        paths, [](const auto& path) { return takes_reservation_commands(*path); });
}

Error conflict() {
    return {Errc::permission_denied,
            "reservation conflict: another host holds the reservation, or a key is not "
            "registered; read the keys and the reservation"};
}

Error gave_up(std::string_view cause, bool outcome_is_unknown) {
    if (outcome_is_unknown) {
        return {Errc::timed_out,
                fmt::format("outcome unknown: {}; read the reservation once a path works", cause)};
    }
    return {Errc::unreachable, fmt::format("{}; try again once a path works", cause)};
}

}  // namespace

std::string_view name_of(ReservationType type) {
    const auto* found = std::ranges::find(kTypeNames, type, &TypeName::type);
    return found == kTypeNames.end() ? "unknown" : found->name;
}

Result<ReservationType> parse_reservation_type(std::string_view name) {
    std::array<std::string_view, kTypeNames.size()> names;
    std::ranges::transform(kTypeNames, names.begin(), &TypeName::name);
    const Result<size_t> place = find_choice(name, names, "a reservation type");
    TWINPATH_TRY(place);
    return kTypeNames.at(*place).type;
}

Reservations::Reservations(Scheduler& scheduler, events::Sink& events, const DiskPaths& paths,
                           DiskFence& fence, Registrar::Record& record,
                           std::function<void()> on_paths_changed)
    : scheduler_(scheduler),
      paths_(paths),
      port_(fence),
      registrar_(scheduler, events, paths, port_, record,
                 [this, on_paths_changed = std::move(on_paths_changed)] {
                     on_paths_changed();
                     advance_.arm_after(0s);
                 }),
      advance_(scheduler, [this] { advance(); }) {}

void Reservations::register_key(ReservationKey key, Handler on_done) {
    enqueue(Kind::register_key, {.action = ServiceAction::register_and_ignore, .action_key = key},
            std::move(on_done));
}

void Reservations::unregister(Handler on_done) {
    enqueue(Kind::unregister, {.action = ServiceAction::register_and_ignore}, std::move(on_done));
}

void Reservations::recognise_key(ReservationKey key, Handler on_done) {
    enqueue(Kind::recognise, {.action = ServiceAction::register_key, .action_key = key},
            std::move(on_done));
}

void Reservations::withdraw(Handler on_done) {
    enqueue(Kind::withdraw,
            {.action = ServiceAction::preempt,
             .type = ReservationType::write_exclusive_registrants_only},
            std::move(on_done));
}

void Reservations::reserve(ReservationType type, Handler on_done) {
    enqueue(Kind::reserve, {.action = ServiceAction::reserve, .type = type}, std::move(on_done));
}

void Reservations::release(ReservationType type, Handler on_done) {
    enqueue(Kind::release, {.action = ServiceAction::release, .type = type}, std::move(on_done));
}

void Reservations::clear(Handler on_done) {
    enqueue(Kind::clear, {.action = ServiceAction::clear}, std::move(on_done));
}

void Reservations::preempt(ReservationKey victim, ReservationType type, bool abort_commands,
                           Handler on_done) {
    const ServiceAction action =
        abort_commands ? ServiceAction::preempt_and_abort : ServiceAction::preempt;
    enqueue(Kind::preempt, {.action = action, .action_key = victim, .type = type},
            std::move(on_done));
}

void Reservations::read(StatusHandler on_status) {
    jobs_.push_back({.on_done = std::move(on_status), .stage = Stage::read_back});
    advance_.arm_after(0s);
}

void Reservations::enqueue(Kind kind, const ReservationPort::Change& change, Handler on_done) {
    jobs_.push_back({kind, change, [on_done = std::move(on_done)](const auto& result) {
                         on_done(result ? Result<void>{} : result.error());
                     }});
    advance_.arm_after(0s);
}

void Reservations::note_scan(DiskPath& path) {
    registrar_.note_scan(path);
    advance_.arm_after(0s);
}

// Where nothing is reserved, the target would take the writes of a host that has been thrown out.
void Reservations::note_preemption() {
    for (const auto& path : paths_) {
        note_conflict(*path);
        path->registration.bars_io |= key() != kNoKey;
    }
}

void Reservations::note_conflict(DiskPath& path) {
    registrar_.recheck(path);
    advance_.arm_after(0s);
}

void Reservations::shut_down() {
    is_shut_down_ = true;
    for (Job& job : std::exchange(jobs_, {})) {
        if (job.stage == Stage::send || job.stage == Stage::read_back) {
            job.result = gave_up("the disk is detached", !job.was_answered);
        }
        job.on_done(job.result);
    }
}

void Reservations::advance() {
    if (is_shut_down_) {
        return shut_down();
    }
    if (port_.is_busy()) {
        return;
    }
    if (!jobs_.empty() && jobs_.front().stage == Stage::done) {
        const Job job = std::move(jobs_.front());
        jobs_.pop_front();
        advance_.arm_after(0s);
        return job.on_done(job.result);
    }
    if (jobs_.empty() ? settle_a_path() : advance_job(jobs_.front())) {
        return;
    }
    const auto waits = [](const auto& path) {
        return path->registration.is_stale && path->reaches_disk();
    };
    if (!jobs_.empty() || std::ranges::any_of(paths_, waits)) {
        advance_.arm_after(kAdvanceInterval);
    }
}

// Returns false if the job has to wait.
bool Reservations::advance_job(Job& job) {
    job.deadline = job.deadline.value_or(scheduler_.now() + kPatience);
    const bool is_late = scheduler_.now() >= *job.deadline;
    // What a lost change did is read first, as settling a path could undo it.
    if (!is_late && job.was_answered && settle_a_path()) {
        return true;
    }
    if (job.stage == Stage::settle_paths) {
        registrar_.bar_stale_paths();
        end(job, ReservationStatus{});
        return true;
    }
    if (const Result<void> allowed = check(job); !allowed) {
        end(job, allowed.error());
        return true;
    }
    if (is_late) {
        end(job, gave_up(port_.is_in_doubt() ? "a lost command could not be fenced"
                                             : "no path reaches the disk",
                         !job.was_answered));
        return true;
    }
    const bool needs_key = job.stage == Stage::send && job.kind != Kind::register_key &&
                           job.kind != Kind::recognise && job.kind != Kind::unregister;
    size_t to_skip = job.stage == Stage::send ? job.paths_tried : 0;
    DiskPath* path = usable_path([&](const DiskPath& candidate) {
        return !(needs_key && candidate.registration.is_stale) && to_skip-- == 0;
    });
    if (path == nullptr) {
        return false;
    }
    send(job, *path);
    return true;
}

bool Reservations::settle_a_path() {
    DiskPath* path = usable_path(std::bind_front(&Registrar::is_due, &registrar_));
    if (path != nullptr) {
        registrar_.settle(*path);
    }
    return path != nullptr;
}

DiskPath* Reservations::usable_path(const std::function<bool(const DiskPath&)>& is_wanted) const {
    for (const auto& path : paths_) {
        if (!port_.is_in_doubt() && takes_reservation_commands(*path) && is_wanted(*path)) {
            return path.get();
        }
    }
    return nullptr;
}

Result<void> Reservations::check(const Job& job) const {
    if (job.stage != Stage::send || job.kind == Kind::recognise || job.kind == Kind::unregister) {
        return {};
    }
    if (job.kind == Kind::register_key) {
        if (job.change.action_key == kNoKey) {
            return Error{Errc::invalid_argument, "0 is not a reservation key; choose another"};
        }
        return {};
    }
    if (job.kind != Kind::release && admits_one_path(job.change.type)) {
        return Error{Errc::unsupported,
                     fmt::format("{0} admits only one path, so the disk could not fail over; use "
                                 "{0}-registrants-only or {0}-all-registrants",
                                 name_of(*job.change.type))};
    }
    if (key() == kNoKey) {
        return Error{Errc::invalid_state, "this host has no key on the disk; register one first"};
    }
    return {};
}

void Reservations::send(Job& job, DiskPath& path) {
    if (job.stage == Stage::send) {
        job.change.key = job.kind == Kind::recognise ? job.change.action_key : key();
        if (job.kind == Kind::withdraw) {
            job.change.action_key = key();
        }
        return port_.change(path, job.change,
                            std::bind_front(&Reservations::take_answer, this, std::ref(job)));
    }
    port_.read(path, [this, &job](const Result<ReservationStatus>& status) {
        advance_.arm_after(status ? 0s : kAdvanceInterval);
        if (status) {
            take_status(job, *status);
        } else if (status.error().code == Errc::unsupported) {
            end(job, status.error());
        }
    });
}

void Reservations::take_answer(Job& job, const Answer& answer) {
    advance_.arm_after(answer.kind == Answer::Kind::not_run ? kAdvanceInterval : 0s);
    job.stage = Stage::read_back;
    switch (answer.kind) {
        case Answer::Kind::done:
            // These two act on one path, and succeed even if another has the key or reservation.
            if (job.kind == Kind::unregister || job.kind == Kind::withdraw) {
                registrar_.adopt(kNoKey);
            } else if (job.kind != Kind::release) {
                succeed(job);
            }
            return;
        case Answer::Kind::conflict:
            // Another of our own paths may be the one with the key, or the holder.
            if (job.kind == Kind::recognise && ++job.paths_tried < count_usable(paths_)) {
                job.stage = Stage::send;
            } else if (job.kind != Kind::reserve) {
                end(job, conflict());
            }
            return;
        case Answer::Kind::refused:
            return end(job, answer.refusal);
        case Answer::Kind::not_run:
            job.stage = Stage::send;
            return;
        case Answer::Kind::unknown:
            job.was_answered = false;
            job.deadline.reset();
            if (job.kind == Kind::unregister) {
                registrar_.adopt(kNoKey);
            }
            return;
    }
}

void Reservations::take_status(Job& job, const ReservationStatus& status) {
    const ReservationPort::Change& change = job.change;
    const bool is_ours = is_held_by(status, change.key);
    const bool was_answered = std::exchange(job.was_answered, true);
    const auto succeed_if = [&](bool has_effect, const Error& otherwise) {
        const Error lost{Errc::unreachable,
                         "the path failed, and the disk does not show the change; try again"};
        has_effect ? succeed(job) : end(job, was_answered ? otherwise : lost);
    };
    switch (job.kind) {
        case Kind::read:
            return end(job, status);
        case Kind::register_key:
            return succeed_if(lists(status, change.action_key), conflict());
        case Kind::recognise:
            // It changes nothing, so it can be sent again.
            job.stage = Stage::send;
            return;
        case Kind::withdraw:
            if (!was_answered) {
                // It has been fenced, and does no harm if it is done twice.
                if (lists(status, change.key)) {
                    job.stage = Stage::send;
                    return;
                }
                return registrar_.adopt(kNoKey);
            }
            [[fallthrough]];
        case Kind::unregister:
            if (was_answered) {
                succeed_if(!lists(status, change.key),
                           {Errc::unreachable,
                            "the key is still registered through a path that is down; it is "
                            "removed when that path returns, or another host can preempt it"});
            }
            return;
        case Kind::reserve:
            return succeed_if(is_ours && status.reservation->type == change.type, conflict());
        case Kind::release:
            if (is_ours && was_answered && ++job.paths_tried < count_usable(paths_)) {
                job.stage = Stage::send;
                return;
            }
            return succeed_if(!is_ours, {Errc::unreachable,
                                         "the reservation is held through a path that is down; "
                                         "preempt this host's own key, then release it"});
        case Kind::clear:
            return succeed_if(status.keys.empty(), conflict());
        case Kind::preempt:
            if (change.action_key == kNoKey || change.action_key == change.key) {
                return end(job, gave_up("the path failed", true));
            }
            return succeed_if(!lists(status, change.action_key), conflict());
    }
}

void Reservations::succeed(Job& job) {
    job.stage = Stage::settle_paths;
    if (job.kind == Kind::register_key || job.kind == Kind::recognise) {
        registrar_.adopt(job.change.action_key);
    } else if (job.kind == Kind::clear) {
        registrar_.adopt(kNoKey);
    } else if (job.kind == Kind::preempt) {
        // Preempting our own key, or all keys, has removed it from our other paths.
        for (const auto& path : paths_) {
            registrar_.recheck(*path);
        }
    }
}

void Reservations::end(Job& job, Result<ReservationStatus> result) {
    job.stage = Stage::done;
    job.result = std::move(result);
    advance_.arm_after(0s);
}

}  // namespace twinpath::mpio
