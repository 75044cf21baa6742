#include "mpio/reservations/registrar.hpp"

#include <fmt/core.h>

#include "mpio/event_kinds.hpp"
#include "mpio/fence/write_journal.hpp"

namespace twinpath::mpio {
namespace {

using ServiceAction = scsi::ReserveOutAction;
using Answer = ReservationPort::Answer;

constexpr Duration kPauseAfterRefusal = 200ms;

}  // namespace

Registrar::Registrar(Scheduler& scheduler, events::Sink& events, const DiskPaths& paths,
                     ReservationPort& port, Record& record, std::function<void()> on_settled)
    : scheduler_(scheduler),
      events_(events),
      paths_(paths),
      port_(port),
      on_settled_(std::move(on_settled)),
      record_(record) {}

void Registrar::adopt(scsi::ReservationKey key) {
    record_.is_in_use = true;
    keep_stores_in_order();
    record_.key = key;
    keep_stores_in_order();
    record_.has_lost_key = false;
    mark_paths_stale();
}

void Registrar::mark_paths_stale() const {
    for (const auto& path : paths_) {
        path->registration.is_stale = true;
        path->registration.is_unverified = false;
    }
}

void Registrar::note_scan(DiskPath& path) const {
    const srp::Epoch epoch = path.path().login().epoch;
    if (std::exchange(path.registration.epoch, epoch) != epoch && record_.is_in_use) {
        path.registration.is_stale = path.registration.bars_io = true;
    }
}

void Registrar::recheck(DiskPath& path) const {
    path.registration.is_stale |= record_.key != kNoKey;
}

void Registrar::bar_stale_paths() const {
    for (const auto& path : paths_) {
        path->registration.bars_io |= path->registration.is_stale && record_.key != kNoKey;
    }
    on_settled_();
}

bool Registrar::is_due(const DiskPath& path) const {
    return path.registration.is_stale && scheduler_.now() >= path.registration.next_attempt;
}

void Registrar::settle(DiskPath& path) {
    if (record_.key == kNoKey) {
        return unregister(path);
    }
    confirm(path);
}

void Registrar::unregister(DiskPath& path) {
    port_.change(path, {ServiceAction::register_and_ignore}, [this, &path](const Answer& answer) {
        finish(path, answer.kind == Answer::Kind::done);
    });
}

// Replacing the key with itself works only on a path that still has it.
void Registrar::confirm(DiskPath& path) {
    port_.change(
        path, {ServiceAction::register_key, record_.key, record_.key},
        [this, &path](const Answer& answer) {
            if (answer.kind == Answer::Kind::conflict) {
                read_count(path, [this, &path](size_t registrations) {
                    registrations > 0 ? copy_key(path) : lose_key(path);
                });
            } else if (answer.kind == Answer::Kind::done && path.registration.is_unverified) {
                verify(path);
            } else {
                finish(path, answer.kind == Answer::Kind::done);
            }
        });
}

void Registrar::copy_key(DiskPath& path) {
    path.registration.is_unverified = true;
    port_.change(path, {ServiceAction::register_and_ignore, kNoKey, record_.key},
                 [this, &path](const Answer& answer) {
                     answer.kind == Answer::Kind::done ? verify(path) : finish(path, false);
                 });
}

// If the copy is the only one, a preemption came between our look and our registration.
void Registrar::verify(DiskPath& path) {
    read_count(path, [this, &path](size_t registrations) {
        registrations > 1 ? finish(path, true) : lose_key(path);
    });
}

void Registrar::read_count(DiskPath& path, std::function<void(size_t)> on_count) {
    port_.read(path, [this, &path, on_count = std::move(on_count)](const auto& status) {
        status ? on_count(std::ranges::count(status->keys, record_.key)) : finish(path, false);
    });
}

void Registrar::lose_key(DiskPath& path) {
    events_.record(kKeyLostEvent, {.disk = path.lun.wwid},
                   fmt::format("disk {} no longer has this host's reservation key {:#x}",
                               path.lun.wwid, to_underlying(record_.key)));
    record_.has_lost_key = true;
    keep_stores_in_order();
    record_.key = kNoKey;
    mark_paths_stale();
    unregister(path);
}

void Registrar::finish(DiskPath& path, bool is_in_step) {
    if (is_in_step) {
        path.registration = {.epoch = path.registration.epoch};
    } else {
        path.registration.next_attempt = scheduler_.now() + kPauseAfterRefusal;
    }
    on_settled_();
}

}  // namespace twinpath::mpio
