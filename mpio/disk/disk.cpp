#include "mpio/disk/disk.hpp"

#include "transport/scsi/sense.hpp"

namespace twinpath::mpio {

Disk::Disk(const Services& services, const Options& options, const std::string& name,
           const scsi::LunInfo& lun)
    : scheduler_(services.scheduler),
      options_(options.for_disk(name, lun)),
      memory_(find_memory(services.memories, name, lun.block_size)),
      roster_(scheduler_, services.events, options_, name, lun,
              {.on_arrival = [this](DiskPath& path) { cache_.note_arrival(path); },
               .on_admitted = [this](DiskPath& path) { reservations_.note_scan(path); },
               .on_leaving = [this](const DiskPath& path) { fence_.forget(path); },
               .on_changed = [this] { on_roster_changed(); }}),
      port_poll_(scheduler_, roster_),
      cache_(scheduler_, services.events, *this, memory_.cache, lun.block_size,
             {.on_flush_judged = std::bind_front(&Backlog::finish, &backlog_),
              .on_room = [this] { on_room(); }}),
      fence_(scheduler_, services.events, options_, name, paths(), services.relogins,
             services.drains, std::bind_front(&Disk::on_fenced, this)),
      ledger_(services.ledger, roster_, fence_),
      reservations_(scheduler_, services.events, paths(), fence_, memory_.registration,
                    [this] { on_paths_changed(); }),
      claim_(reservations_, fence_, memory_.claim),
      completions_(scheduler_),
      backlog_(scheduler_, cache_, fence_, completions_,
               {.on_work = [this] { dispatcher_.dispatch_soon(); },
                .on_outcome = std::bind_front(&OutcomeHandler::on_outcome, &outcomes_)}),
      dispatcher_(parts(), services.zeros),
      outcomes_(parts(), dispatcher_) {}

DiskParts Disk::parts() {
    return {scheduler_, options_,      roster_,      cache_,  fence_,
            ledger_,    reservations_, completions_, backlog_};
}

DiskMemory& Disk::find_memory(DiskMemories* memories, const std::string& name,
                              uint32_t block_size) {
    if (DiskMemory* shared =
            memories != nullptr ? memories->memory_of(name, block_size) : nullptr) {
        return *shared;
    }
    own_memory_ = std::make_unique_for_overwrite<DiskMemory>();
    return *own_memory_;
}

Geometry Disk::geometry() const {
    const scsi::LunInfo& lun = identity();
    return {.size = lun.blocks * lun.block_size,
            .block_size = lun.block_size,
            .read_only = lun.read_only || options_.read_only,
            .can_trim = lun.is_thin && lun.max_unmap > 0,
            .can_zero_thinly = lun.is_thin && lun.unmapped_reads_zero};
}

std::string Disk::note() const {
    if (reservations_.has_lost_key()) {
        return "this host's reservation key was preempted, cleared or forgotten by the target, so "
               "it does not write; if no other host has the disk, attach or register again";
    }
    if (fence_.is_out_of_reach()) {
        return "a write is in doubt at a target that no path reaches; restore a path to it, or, if "
               "that target is switched off for good, attach once with --fence none";
    }
    if (fence_.blocks_writes()) {
        const bool has_no_last_resort =
            options_.fence == FenceMethod::relogin || options_.fence == FenceMethod::drain;
        return std::string(
                   "writes wait until an earlier write, which is in doubt, has been fenced") +
               (has_no_last_resort ? "; if this lasts, attach with --fence auto" : "");
    }
    if (outcomes_.is_timing_out()) {
        return "its commands time out though the paths answer; check its store at the target";
    }
    return std::string(cache_.losses().count > 0 ? CacheWatch::kLossNote : "");
}

void Disk::submit(Request& request) {
    completions_.note_submitted();
    request.progress = {.submitted_at = scheduler_.now(),
                        .waiting_since = scheduler_.running_time(),
                        .losses_known = cache_.losses_known_to(request)};
    const IoStatus status = validate(request);
    const bool has_nothing_to_do = (request.length == 0 && request.operation != Operation::flush) ||
                                   (request.operation == Operation::trim && !geometry().can_trim);
    if (status == IoStatus::ok && request.operation == Operation::block_status &&
        (has_nothing_to_do || !identity().is_thin)) {
        report_all_data(request);
        return backlog_.finish_issuing(request, status);
    }
    if (status != IoStatus::ok || has_nothing_to_do) {
        return backlog_.finish_issuing(request, status);
    }
    backlog_.add(request);
}

IoStatus Disk::validate(const Request& request) const {
    const Geometry disk = geometry();
    if (roster_.is_shut_down()) {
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
    return roster_.no_path_since() && state() == DiskState::failed ? IoStatus::no_path
                                                                   : IoStatus::ok;
}

void Disk::on_roster_changed() {
    port_poll_.ask_later();
    fence_.advance_soon();
    dispatcher_.dispatch_soon();
}

void Disk::on_fenced(IntrusiveList<Fragment>& released) {
    ledger_.note_fenced();
    backlog_.requeue_fenced(released);
}

void Disk::on_unit_attention(const MonitoredPath& monitored, srp::Lun lun, scsi::SenseCode code) {
    using scsi::SenseCode;
    DiskPath* path = roster_.find(monitored);
    if (path == nullptr || (path->lun.lun != lun && code != SenseCode::luns_changed)) {
        return;
    }
    if (scsi::tells_of_reset(code) || scsi::casts_doubt_on_identity(code)) {
        path->witness_since = scheduler_.now();
    }
    if (path->reaches_disk() &&
        (code == SenseCode::registrations_preempted || code == SenseCode::reservations_preempted)) {
        reservations_.note_preemption();
    } else if (scsi::tells_of_reset(code)) {
        reservations_.note_conflict(*path);
    }
}

// A write that was acknowledged may have failed on its way out of the cache.
void Disk::on_deferred_error(const MonitoredPath& monitored, srp::Lun lun) {
    const DiskPath* path = roster_.find(monitored);
    if (path == nullptr || path->lun.lun != lun) {
        return;
    }
    for (const auto& each : paths()) {
        each->witness_since = scheduler_.now();
    }
}

void Disk::shut_down() {
    roster_.shut_down();
    backlog_.fail_waiting(IoStatus::shut_down, [](const Request&) { return true; });
    // A flush may end only because the reads that it waited for have.
    const bool held_flushes = cache_.holds_flushes();
    completions_.deliver();
    if (held_flushes) {
        completions_.deliver();
    }
    reservations_.shut_down();
}

}  // namespace twinpath::mpio
