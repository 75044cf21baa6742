#include "tools/export/exported_disk.hpp"

#include <utility>

namespace twinpath::exports {
namespace {

using mpio::IoStatus;
using mpio::Operation;

// While no change is longer than this, the search for overlaps looks back only this far.
constexpr uint64_t kShortChange = 2 * kMiB;

IoStatus validate(const DiskRequest& request, const mpio::Geometry& geometry) {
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

void DiskRequest::Step::on_complete(IoStatus status) {
    owner.disk_->on_step_complete(owner, status);
}

ExportedDisk::ExportedDisk(Scheduler& scheduler, mpio::BlockDevice& device)
    : device_(device), deferred_work_(scheduler, [this] { run_deferred_work(); }) {}

void ExportedDisk::submit(DiskRequest& request) {
    ++in_flight_;
    request.disk_ = this;
    request.stage_ = Stage::waiting;
    if (request.operation == Operation::flush) {
        request.offset = 0;
        request.length = 0;
    }
    const mpio::Geometry geometry = device_.geometry();
    if (const IoStatus status = validate(request, geometry); status != IoStatus::ok) {
        finish_soon(request, status);
        return;
    }

    const uint64_t end = request.offset + request.length;
    const uint64_t block = geometry.block_size;
    const uint64_t into_first = request.offset % block;
    const uint64_t into_last = end % block;
    request.blocks_begin_ = request.offset - into_first;
    request.blocks_end_ = into_last == 0 ? end : end - into_last + block;
    request.body_begin_ =
        into_first == 0 ? request.offset : std::min(request.blocks_begin_ + block, end);
    request.body_end_ = std::max(end - into_last, request.body_begin_);
    if (into_first != 0 || into_last != 0) {
        request.edge_block_.resize(block);
    }

    if (modifies_disk(request.operation) && request.length > 0) {
        enqueue_change(request);
    } else {
        begin(request);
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
void ExportedDisk::for_each_overlapping_change(const DiskRequest& request, const Visit& visit) {
    const uint64_t begin = request.blocks_begin_;
    const uint64_t look_back = long_changes_ > 0 ? begin : std::min(begin, kShortChange);
    for (auto other = changes_.lower_bound(begin - look_back);
         other != changes_.end() && other->blocks_begin_ < request.blocks_end_; ++other) {
        if (other->blocks_end_ > begin) {
            visit(*other);
        }
    }
}

void ExportedDisk::enqueue_change(DiskRequest& request) {
    request.earlier_overlaps_ = 0;
    for_each_overlapping_change(request, [&](const DiskRequest&) { ++request.earlier_overlaps_; });
    changes_.insert(request);
    if (request.blocks_end_ - request.blocks_begin_ > kShortChange) {
        ++long_changes_;
    }
    if (request.earlier_overlaps_ == 0) {
        begin(request);
    }
}

void ExportedDisk::retire_change(DiskRequest& request) {
    request.change_hook_.unlink();
    if (request.blocks_end_ - request.blocks_begin_ > kShortChange) {
        --long_changes_;
    }
    // It ran only after all earlier overlaps had retired, so those that remain all wait for it.
    for_each_overlapping_change(request, [this](DiskRequest& later) {
        if (--later.earlier_overlaps_ == 0) {
            begin(later);
        }
    });
}

bool ExportedDisk::needs_stage(const DiskRequest& request) {
    const Operation operation = request.operation;
    if (operation == Operation::block_status) {
        return request.stage_ == Stage::map;
    }
    const bool has_head = request.offset < request.body_begin_ && operation != Operation::trim;
    const bool has_tail =
        request.body_end_ < request.offset + request.length && operation != Operation::trim;
    switch (request.stage_) {
        case Stage::read_head:
            return has_head;
        case Stage::write_head:
            return has_head && operation != Operation::read;
        case Stage::read_tail:
            return has_tail;
        case Stage::write_tail:
            return has_tail && operation != Operation::read;
        case Stage::body:
            return request.body_begin_ < request.body_end_;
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

void ExportedDisk::prepare_step(DiskRequest& request) {
    DiskRequest::Step& step = request.step_;
    const auto prepare = [&](Operation operation, uint64_t offset, uint64_t length,
                             std::byte* buffer) {
        step.operation = operation;
        step.offset = offset;
        step.length = length;
        step.buffer = buffer;
    };
    const Bytes edge = request.edge_block_;
    const bool has_data =
        request.operation == Operation::read || request.operation == Operation::write;
    switch (request.stage_) {
        case Stage::read_head:
            prepare(Operation::read, request.blocks_begin_, edge.size(), edge.data());
            break;
        case Stage::write_head:
            prepare(Operation::write, request.blocks_begin_, edge.size(), edge.data());
            break;
        case Stage::read_tail:
            prepare(Operation::read, request.body_end_, edge.size(), edge.data());
            break;
        case Stage::write_tail:
            prepare(Operation::write, request.body_end_, edge.size(), edge.data());
            break;
        case Stage::body:
            prepare(request.operation, request.body_begin_, request.body_end_ - request.body_begin_,
                    has_data ? request.buffer + (request.body_begin_ - request.offset) : nullptr);
            break;
        case Stage::map:
            prepare(Operation::block_status, request.blocks_begin_,
                    request.blocks_end_ - request.blocks_begin_, nullptr);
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
        request.operation == Operation::flush ? request.loss_cursor : &request.losses_since_begin_;
}

// Copies between the caller's buffer and the edge block that has just been read.
void ExportedDisk::merge_edge(DiskRequest& request) {
    const uint64_t block_begin = request.step_.offset;
    const uint64_t begin = std::max(request.offset, block_begin);
    const uint64_t end =
        std::min(request.offset + request.length, block_begin + request.edge_block_.size());
    const Bytes in_block = Bytes(request.edge_block_).subspan(begin - block_begin, end - begin);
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
void ExportedDisk::fit_extents(DiskRequest& request) {
    request.extents = request.step_.extents;
    request.extents.front().length -= request.offset - request.blocks_begin_;
    uint64_t left = request.length;
    for (mpio::Extent& extent : request.extents) {
        extent.length = std::min(extent.length, left);
        left -= extent.length;
    }
}

void ExportedDisk::begin(DiskRequest& request) {
    request.losses_since_begin_ = {.losses_known = cache_losses().count, .is_sticky = true};
    if (!start_next_stage(request)) {
        finish_soon(request, IoStatus::ok);
    }
}

bool ExportedDisk::start_next_stage(DiskRequest& request) {
    while (request.stage_ != Stage::done) {
        request.stage_ = static_cast<Stage>(to_underlying(request.stage_) + 1);
        if (needs_stage(request)) {
            prepare_step(request);
            device_.submit(request.step_);
            return true;
        }
    }
    return false;
}

void ExportedDisk::on_step_complete(DiskRequest& request, IoStatus status) {
    if (status == IoStatus::ok) {
        if (request.stage_ == Stage::read_head || request.stage_ == Stage::read_tail) {
            merge_edge(request);
        } else if (request.stage_ == Stage::map) {
            fit_extents(request);
        }
        if (start_next_stage(request)) {
            return;
        }
    }
    finish(request, status);
}

void ExportedDisk::finish_soon(DiskRequest& request, IoStatus status) {
    request.step_.progress.status = status;
    finished_early_.push_back(request.step_);
    deferred_work_.schedule();
}

void ExportedDisk::finish(DiskRequest& request, IoStatus status) {
    if (request.change_hook_.is_linked()) {
        retire_change(request);
    }
    if (--in_flight_ == 0 && !idle_callbacks_.empty()) {
        deferred_work_.schedule();
    }
    request.on_done(status);
}

void ExportedDisk::run_deferred_work() {
    IntrusiveList<DiskRequest::Step> finished;
    finished.swap(finished_early_);
    while (!finished.empty()) {
        DiskRequest::Step& step = take_front(finished);
        finish(step.owner, step.progress.status);
    }
    if (in_flight_ == 0) {
        for (const auto& callback : std::exchange(idle_callbacks_, {})) {
            callback();
        }
    }
}

}  // namespace twinpath::exports
