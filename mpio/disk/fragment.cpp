#include "mpio/disk/fragment.hpp"

namespace twinpath::mpio {
namespace {

// Commands that carry no data are kept short enough to beat the command timeout.
constexpr uint64_t kMaxUnmap = kGiB;
constexpr uint64_t kMaxWriteSame = 32 * kMiB;

uint64_t limit_in_bytes(uint32_t stated_blocks, uint32_t block_size, uint64_t ceiling) {
    const uint64_t stated = stated_blocks == 0 ? ceiling : uint64_t{stated_blocks} * block_size;
    return std::max<uint64_t>(std::min(stated, ceiling) / block_size, 1) * block_size;
}

}  // namespace

Fragment::Fragment(Scheduler& scheduler, Handler on_outcome,
                   const std::function<void(Fragment&)>& on_due)
    : retry_delay(scheduler, [this, on_due] { on_due(*this); }),
      on_outcome_(std::move(on_outcome)) {
    may_be_handed_back = true;
}

void Fragment::cut_from(Request& whole, uint64_t issued, const DiskPath& via) {
    const bool deallocates =
        whole.must_deallocate || (whole.may_deallocate && via.lun.unmapped_reads_zero);
    request = &whole;
    zeroing_ = deallocates ? Zeroing::deallocate : Zeroing::write_same;
    may_use_fua_ = true;
    offset = whole.offset + issued;
    remaining = std::min(whole.length - issued, limit_on(via));
    retries = waits = timeouts = 0;
}

uint64_t Fragment::limit_on(const DiskPath& via) const {
    const scsi::LunInfo& info = via.lun;
    if (is_block_status()) {
        return request->length;  // the target decides how much it tells
    }
    if (request->operation == Operation::trim) {
        return limit_in_bytes(info.max_unmap, info.block_size, kMaxUnmap);
    }
    if (request->operation == Operation::write_zeroes && zeroing_ != Zeroing::write) {
        return limit_in_bytes(info.max_write_same, info.block_size, kMaxWriteSame);
    }
    const initiator::Session& session = via.path().session();
    const size_t most =
        request->operation == Operation::read ? session.max_read() : session.max_transfer();
    return limit_in_bytes(info.max_transfer, info.block_size,
                          std::min<uint64_t>(kMaxTransfer, most));
}

void Fragment::prepare(DiskPath& via, Bytes zeros) {
    const scsi::LunInfo& info = via.lun;
    path = &via;
    lun = info.lun;
    covered = std::min(remaining, limit_on(via));
    uses_fua_ = false;
    const scsi::Extent extent{offset / info.block_size,
                              static_cast<uint32_t>(covered / info.block_size)};
    const auto callers_data = [this] {
        return Bytes(request->buffer + (offset - request->offset), covered);
    };
    direction = srp::DataDirection::to_target;
    switch (request->operation) {
        case Operation::read:
            cdb = scsi::read(extent);
            direction = srp::DataDirection::from_target;
            data = callers_data();
            break;
        case Operation::write:
            prepare_write(extent, callers_data());
            break;
        case Operation::flush:
            prepare_flush();
            break;
        case Operation::block_status:
            // Cleared, so that a target that sends less than it says leaves no earlier answer.
            lba_status_.assign(
                scsi::lba_status_size(std::min(request->extents.size(), kMaxDescriptors)), {});
            cdb =
                scsi::get_lba_status(extent.first_block, static_cast<uint32_t>(lba_status_.size()));
            direction = srp::DataDirection::from_target;
            data = lba_status_;
            break;
        case Operation::trim:
            cdb = scsi::unmap();
            unmap_ = {.first_block = extent.first_block, .blocks = extent.blocks};
            data = std::as_writable_bytes(std::span(&unmap_, 1));
            break;
        case Operation::write_zeroes:
            if (zeroing_ == Zeroing::write) {
                prepare_write(extent, zeros.first(covered));
            } else {
                cdb = scsi::write_same(extent, zeroing_ == Zeroing::deallocate);
                data = zeros.first(info.block_size);
            }
            break;
    }
}

void Fragment::prepare_write(scsi::Extent extent, Bytes from) {
    uses_fua_ = is_durable && may_use_fua_ && path->lun.supports_fua;
    cdb = scsi::write(extent, uses_fua_);
    data = from;
}

bool Fragment::needs_flush() const {
    // A target that refuses the FUA it offered has changed its cache without a word.
    const bool may_be_cached =
        path->lun.caches_writes || !may_use_fua_ || request->operation != Operation::write;
    return is_durable && !uses_fua_ && !is_flush() && may_be_cached;
}

void Fragment::prepare_flush() {
    prepare_without_data(scsi::synchronize_cache());
}

void Fragment::prepare_question(DiskPath& via) {
    path = &via;
    lun = via.lun.lun;
    prepare_without_data(scsi::test_unit_ready());
}

void Fragment::prepare_without_data(const srp::Cdb& command) {
    cdb = command;
    direction = srp::DataDirection::none;
    data = {};
    uses_fua_ = false;
}

void Fragment::report_extents(size_t size) {
    const scsi::LunInfo& info = path->lun;
    const std::vector<scsi::BlockRun> runs =
        scsi::parse_lba_status(data.first(std::min(size, data.size())), offset / info.block_size,
                               covered / info.block_size);
    if (runs.empty() || !info.is_thin) {
        return report_all_data(*request);
    }
    const Allocation hole = info.unmapped_reads_zero ? Allocation::zeros : Allocation::hole;
    request->extents = request->extents.first(runs.size());
    std::ranges::transform(runs, request->extents.begin(), [&](const scsi::BlockRun& run) {
        return Extent{run.blocks * info.block_size, run.is_deallocated ? hole : Allocation::data};
    });
}

void report_all_data(Request& request) {
    request.extents = request.extents.first(1);
    request.extents.front() = {request.length, Allocation::data};
}

bool Fragment::fall_back() {
    if (uses_fua_) {
        may_use_fua_ = false;
        return true;
    }
    if (cdb[0] != to_underlying(scsi::Opcode::write_same_16) || request->must_deallocate) {
        return false;
    }
    zeroing_ = zeroing_ == Zeroing::deallocate ? Zeroing::write_same : Zeroing::write;
    return true;
}

}  // namespace twinpath::mpio
