#include "mpio/fence/cache_watch.hpp"

#include <fmt/core.h>

#include "mpio/event_kinds.hpp"

namespace twinpath::mpio {
namespace {

constexpr Duration kPauseAfterFailedFlush = 100ms;

std::optional<uint64_t> incarnation_behind(const DiskPath& path) {
    const auto& fencing = path.path().session().channel().login().fencing;
    return fencing ? std::optional(fencing->cache_incarnation) : std::nullopt;
}

WriteJournal::Contents contents_of(const Fragment& fragment) {
    using Contents = WriteJournal::Contents;
    const Operation operation = fragment.request->operation;
    if (fragment.is_durable || operation == Operation::trim) {
        return Contents::unchecked;
    }
    return operation == Operation::write ? Contents::data : Contents::zeros;
}

}  // namespace

CacheWatch::CacheWatch(Scheduler& scheduler, events::Sink& events, BlockDevice& disk,
                       Record& record, uint32_t block_size, Handlers handlers)
    : scheduler_(scheduler),
      events_(events),
      disk_(disk),
      handlers_(std::move(handlers)),
      record_(record),
      own_cursor_{.losses_known = record.losses.reported},
      journal_(record.journal, block_size),
      read_back_(scheduler, disk, journal_, std::bind_front(&CacheWatch::on_read_back, this)),
      own_flush_pause_(scheduler, [this] { flush_if_due(); }) {
    static_assert(kMaxTransfer <= WriteJournal::kMaxChangeSize);
    journal_.retire(record_.flushed);
    // A predecessor may have left the journal full.
    if (journal_.wants_flush()) {
        own_flush_pause_.arm_after(0s);
    }
}

uint64_t CacheWatch::losses_known_to(const Request& request) const {
    return (request.loss_cursor != nullptr ? *request.loss_cursor : own_cursor_).losses_known;
}

void CacheWatch::note_arrival(DiskPath& path) {
    path.witness_since = scheduler_.now();
    const std::optional<uint64_t> incarnation = incarnation_behind(path);
    if (record_.incarnation != incarnation) {
        note_loss();
        keep_stores_in_order();
        record_.incarnation = incarnation;
    }
}

void CacheWatch::note_sent(Fragment& fragment) {
    fragment.writes_before = record_.writes;
    fragment.cache_generation = generation_;
    const bool is_cached_unseen = !record_.incarnation && fragment.path->lun.caches_writes;
    if (modifies_disk(fragment.request->operation) && (is_cached_unseen || !journal_.is_empty())) {
        fragment.journal_entry =
            journal_.note_sent({fragment.offset, fragment.covered}, contents_of(fragment),
                               fragment.data, scheduler_.now());
    }
}

bool CacheWatch::note_acknowledged(Fragment& fragment) {
    if (fragment.cache_generation != generation_) {
        note_unacknowledged(fragment);
        return false;
    }
    record_.writes += fragment.is_durable ? 0 : 1;
    keep_stores_in_order();
    if (const auto entry = std::exchange(fragment.journal_entry, std::nullopt)) {
        journal_.note_acknowledged(*entry, record_.writes);
        flush_if_due();
    }
    return true;
}

void CacheWatch::note_unacknowledged(Fragment& fragment) {
    if (const auto entry = std::exchange(fragment.journal_entry, std::nullopt)) {
        journal_.note_failed(*entry);
        flush_if_due();
        handlers_.on_room();
    }
}

// Reading comes after flushing: what is found then was there to be flushed, or is on the medium.
void CacheWatch::judge_flush(Fragment& fragment) {
    fragment.witness_since = fragment.path->witness_since;
    held_flushes_.push_back(fragment);
    judge_held_flushes();
}

void CacheWatch::judge_held_flushes() {
    while (!held_flushes_.empty() && !read_back_.is_running()) {
        Fragment& flush = held_flushes_.front();
        if (journal_.next_unseen(0, flush.writes_before, flush.witness_since)) {
            return read_back_.start(flush.writes_before, flush.witness_since);
        }
        flush.unlink();
        record_.flushed = std::max(record_.flushed, flush.writes_before);
        journal_.retire(record_.flushed);
        handlers_.on_flush_judged(
            flush, tell_client(*flush.request) ? IoStatus::device_error : IoStatus::ok);
        handlers_.on_room();
    }
}

void CacheWatch::on_read_back(IoStatus status) {
    if (status == IoStatus::device_error) {
        note_loss();
    }
    const bool is_open_question = status != IoStatus::ok && status != IoStatus::device_error;
    while (is_open_question && !held_flushes_.empty()) {
        handlers_.on_flush_judged(take_front(held_flushes_), status);
    }
    judge_held_flushes();
}

void CacheWatch::note_failed_flush(const Request& request) {
    note_loss();
    if (request.operation == Operation::flush) {
        tell_client(request);
    }
}

// Returns whether there was anything to tell.
bool CacheWatch::tell_client(const Request& flush) {
    LossCursor& cursor = flush.loss_cursor != nullptr ? *flush.loss_cursor : own_cursor_;
    if (!cursor.is_sticky) {
        cursor.losses_known = record_.losses.reported = record_.losses.count;
    }
    return flush.progress.losses_known != record_.losses.count;
}

void CacheWatch::note_loss() {
    ++generation_;
    if (record_.flushed == record_.writes) {
        return;
    }
    ++record_.losses.count;
    keep_stores_in_order();
    record_.flushed = record_.writes;
    journal_.retire(record_.flushed);
    handlers_.on_room();
    events_.record(kCacheLostEvent, {.disk = disk_.wwid()},
                   fmt::format("disk {}: {}", disk_.wwid(), kLossNote));
}

void CacheWatch::flush_if_due() {
    if (own_flush_.is_out || own_flush_pause_.armed() || !journal_.wants_flush()) {
        return;
    }
    own_flush_.is_out = true;
    own_flush_.operation = Operation::flush;
    own_flush_.cursor.losses_known = record_.losses.count;
    own_flush_.loss_cursor = &own_flush_.cursor;
    disk_.submit(own_flush_);
}

void CacheWatch::on_own_flush(IoStatus status) {
    own_flush_.is_out = false;
    if (status == IoStatus::ok) {
        flush_if_due();
    } else if (status != IoStatus::shut_down) {
        own_flush_pause_.arm_after(kPauseAfterFailedFlush);
    }
}

}  // namespace twinpath::mpio
