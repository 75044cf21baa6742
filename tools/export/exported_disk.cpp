#include "tools/export/exported_disk.hpp"

#include <utility>

namespace twinpath::exports {
namespace {

using mpio::IoStatus;
using mpio::Operation;

// While no change is longer than this, the search for overlaps looks back only this far.
constexpr uint64_t kShortChange = 2 * kMiB;

IoStatus validate(const mpio::Request& request, const mpio::Geometry& geometry) {
    if (modifies_disk(request.operation) && geometry.read_only) {
        return IoStatus::read_only;
    }
    if (!fits_within(request.offset, request.length, geometry.size) ||
        (request.operation == Operation::trim && !geometry.can_trim) ||
        (request.operation == Operation::block_status && request.length == 0)) {
        return IoStatus::invalid_request;
    }
    return IoStatus::ok;
}

}  // namespace

ExportedDisk::ExportedDisk(Scheduler& scheduler, mpio::BlockDevice& device)
    : device_(device), deferred_work_(scheduler, [this] { run_deferred_work(); }) {}

void ExportedDisk::submit(mpio::Request& request) {
    ++in_flight_;
    Job& job = idle_steps_.empty() ? jobs_.emplace_back(*this) : take_front(idle_steps_).job;
    job.request = &request;
    job.stage = Stage::waiting;
    if (request.operation == Operation::flush) {
        request.offset = 0;
        request.length = 0;
    }
    const mpio::Geometry geometry = device_.geometry();
    if (const IoStatus status = validate(request, geometry); status != IoStatus::ok) {
        finish_soon(job, status);
        return;
    }

    const uint64_t end = request.offset + request.length;
    const uint64_t block = geometry.block_size;
    const uint64_t into_first = request.offset % block;
    const uint64_t into_last = end % block;
    job.blocks_begin = request.offset - into_first;
    job.blocks_end = into_last == 0 ? end : end - into_last + block;
    job.body_begin = into_first == 0 ? request.offset : std::min(job.blocks_begin + block, end);
    job.body_end = std::max(end - into_last, job.body_begin);
    if (into_first != 0 || into_last != 0) {
        job.edge_block.resize(block);
    }

    if (modifies_disk(request.operation) && request.length > 0) {
        enqueue_change(job);
    } else {
        begin(job);
    }
}

void ExportedDisk::note_departure(mpio::LossCursor& client) {
    has_untold_loss_ |= client.losses_known < cache_losses().count;
    client.is_sticky = true;
}

void ExportedDisk::when_idle(std::function<void()> callback) {
    idle_callbacks_.push_back(std::move(callback));
    deferred_work_.schedule();
}

void ExportedDisk::keep_until_idle(std::shared_ptr<void> owner) {
    when_idle([kept = std::move(owner)] {});
}

template <typename Visit>
void ExportedDisk::for_each_overlapping_change(const Job& job, const Visit& visit) {
    const uint64_t begin = job.blocks_begin;
    const uint64_t look_back = long_changes_ > 0 ? begin : std::min(begin, kShortChange);
    for (auto other = changes_.lower_bound(begin - look_back);
         other != changes_.end() && other->blocks_begin < job.blocks_end; ++other) {
        if (other->blocks_end > begin) {
            visit(*other);
        }
    }
}

void ExportedDisk::enqueue_change(Job& job) {
    job.earlier_overlaps = 0;
    for_each_overlapping_change(job, [&](const Job&) { ++job.earlier_overlaps; });
    changes_.insert(job);
    if (job.blocks_end - job.blocks_begin > kShortChange) {
        ++long_changes_;
    }
    if (job.earlier_overlaps == 0) {
        begin(job);
    }
}

void ExportedDisk::retire_change(Job& job) {
    job.change_hook.unlink();
    if (job.blocks_end - job.blocks_begin > kShortChange) {
        --long_changes_;
    }
    // It ran only after all earlier overlaps had retired, so those that remain all wait for it.
    for_each_overlapping_change(job, [this](Job& later) {
        if (--later.earlier_overlaps == 0) {
            begin(later);
        }
    });
}

bool ExportedDisk::needs_stage(const Job& job) {
    const mpio::Request& request = *job.request;
    const Operation operation = request.operation;
    if (operation == Operation::block_status) {
        return job.stage == Stage::map;
    }
    const bool has_head = request.offset < job.body_begin && operation != Operation::trim;
    const bool has_tail =
        job.body_end < request.offset + request.length && operation != Operation::trim;
    switch (job.stage) {
        case Stage::read_head:
            return has_head;
        case Stage::write_head:
            return has_head && operation != Operation::read;
        case Stage::read_tail:
            return has_tail;
        case Stage::write_tail:
            return has_tail && operation != Operation::read;
        case Stage::body:
            return job.body_begin < job.body_end;
        case Stage::flush:
            // SCSI has no FUA bit for UNMAP or WRITE SAME.
            return operation == Operation::flush ||
                   (request.force_unit_access &&
                    (operation == Operation::trim || operation == Operation::write_zeroes));
        case Stage::map:
        case Stage::waiting:
        case Stage::done:
            break;
    }
    return false;
}

void ExportedDisk::prepare_step(Job& job) {
    const mpio::Request& request = *job.request;
    Step& step = job.step;
    const auto prepare = [&](Operation operation, uint64_t offset, uint64_t length,
                             std::byte* buffer) {
        step.operation = operation;
        step.offset = offset;
        step.length = length;
        step.buffer = buffer;
    };
    const Bytes edge = job.edge_block;
    const bool has_data =
        request.operation == Operation::read || request.operation == Operation::write;
    switch (job.stage) {
        case Stage::read_head:
            prepare(Operation::read, job.blocks_begin, edge.size(), edge.data());
            break;
        case Stage::write_head:
            prepare(Operation::write, job.blocks_begin, edge.size(), edge.data());
            break;
        case Stage::read_tail:
            prepare(Operation::read, job.body_end, edge.size(), edge.data());
            break;
        case Stage::write_tail:
            prepare(Operation::write, job.body_end, edge.size(), edge.data());
            break;
        case Stage::body:
            prepare(request.operation, job.body_begin, job.body_end - job.body_begin,
                    has_data ? request.buffer + (job.body_begin - request.offset) : nullptr);
            break;
        case Stage::map:
            prepare(Operation::block_status, job.blocks_begin, job.blocks_end - job.blocks_begin,
                    nullptr);
            step.extents = request.extents;
            break;
        case Stage::flush:
            prepare(Operation::flush, 0, 0, nullptr);
            break;
        case Stage::waiting:
        case Stage::done:
            break;
    }
    step.force_unit_access = request.force_unit_access && request.operation == Operation::write &&
                             step.operation == Operation::write;
    step.may_deallocate = request.may_deallocate && step.operation == Operation::write_zeroes;
    step.must_deallocate = request.must_deallocate && step.may_deallocate;
    // FUA vouches for this request alone, and must leave an earlier loss to the client's flush.
    step.loss_cursor =
        request.operation == Operation::flush ? request.loss_cursor : &job.losses_since_begin;
}

// Copies between the caller's buffer and the edge block that has just been read.
void ExportedDisk::merge_edge(Job& job) {
    const mpio::Request& request = *job.request;
    const uint64_t block_begin = job.step.offset;
    const uint64_t begin = std::max(request.offset, block_begin);
    const uint64_t end =
        std::min(request.offset + request.length, block_begin + job.edge_block.size());
    const Bytes in_block = Bytes(job.edge_block).subspan(begin - block_begin, end - begin);
    if (request.operation == Operation::write_zeroes) {
        std::fill(in_block.begin(), in_block.end(), std::byte{0});
        return;
    }
    const Bytes in_buffer(request.buffer + (begin - request.offset), in_block.size());
    if (request.operation == Operation::read) {
        copy_bytes(in_block, in_buffer);
    } else {
        copy_bytes(in_buffer, in_block);
    }
}

// The device has told of whole blocks.
void ExportedDisk::fit_extents(Job& job) {
    mpio::Request& request = *job.request;
    request.extents = job.step.extents;
    request.extents.front().length -= request.offset - job.blocks_begin;
    uint64_t left = request.length;
    for (mpio::Extent& extent : request.extents) {
        extent.length = std::min(extent.length, left);
        left -= extent.length;
    }
}

void ExportedDisk::begin(Job& job) {
    job.losses_since_begin = {.losses_known = cache_losses().count, .is_sticky = true};
    if (!start_next_stage(job)) {
        finish_soon(job, IoStatus::ok);
    }
}

bool ExportedDisk::start_next_stage(Job& job) {
    while (job.stage != Stage::done) {
        job.stage = static_cast<Stage>(to_underlying(job.stage) + 1);
        if (needs_stage(job)) {
            prepare_step(job);
            device_.submit(job.step);
            return true;
        }
    }
    return false;
}

void ExportedDisk::on_step_complete(Job& job, IoStatus status) {
    if (status == IoStatus::ok) {
        if (job.stage == Stage::read_head || job.stage == Stage::read_tail) {
            merge_edge(job);
        } else if (job.stage == Stage::map) {
            fit_extents(job);
        }
        if (start_next_stage(job)) {
            return;
        }
    }
    finish(job, status);
}

void ExportedDisk::finish_soon(Job& job, IoStatus status) {
    job.step.progress.status = status;
    finished_early_.push_back(job.step);
    deferred_work_.schedule();
}

void ExportedDisk::finish(Job& job, IoStatus status) {
    if (job.change_hook.is_linked()) {
        retire_change(job);
    }
    if (--in_flight_ == 0 && !idle_callbacks_.empty()) {
        deferred_work_.schedule();
    }
    idle_steps_.push_front(job.step);
    std::exchange(job.request, nullptr)->on_complete(status);
}

void ExportedDisk::run_deferred_work() {
    IntrusiveList<Step> finished;
    finished.swap(finished_early_);
    while (!finished.empty()) {
        Step& step = take_front(finished);
        finish(step.job, step.progress.status);
    }
    if (in_flight_ == 0) {
        for (const auto& callback : std::exchange(idle_callbacks_, {})) {
            callback();
        }
    }
}

}  // namespace twinpath::exports
