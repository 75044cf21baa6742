#include "mpio/fragment.hpp"

namespace twinpath::mpio {
namespace {

// Commands that carry no data are kept short enough to beat the command timeout.
constexpr uint64_t kMaxUnmap = kGiB;
constexpr uint64_t kMaxWriteSame = 32 * kMiB;

bool sends_write_same(const Request& request, bool use_write_same) {
    // WRITE SAME has no FUA bit.
    return request.operation == Operation::write_zeroes && use_write_same &&
           !request.force_unit_access;
}

uint64_t limit_in_bytes(uint32_t stated_blocks, uint32_t block_size, uint64_t ceiling) {
    const uint64_t stated = stated_blocks == 0 ? ceiling : uint64_t{stated_blocks} * block_size;
    return std::max<uint64_t>(std::min(stated, ceiling) / block_size, 1) * block_size;
}

}  // namespace

uint64_t command_limit(const Request& request, const DiskPath& path, bool use_write_same) {
    const scsi::LunInfo& lun = path.lun;
    if (request.operation == Operation::trim) {
        return limit_in_bytes(lun.max_unmap, lun.block_size, kMaxUnmap);
    }
    if (sends_write_same(request, use_write_same)) {
        return limit_in_bytes(lun.max_write_same, lun.block_size, kMaxWriteSame);
    }
    return limit_in_bytes(lun.max_transfer, lun.block_size,
                          std::min<uint64_t>(kMaxTransfer, path.path().session().max_transfer()));
}

Fragment::Fragment(Scheduler& scheduler, Handler on_outcome,
                   const std::function<void(Fragment&)>& on_due)
    : retry_delay(scheduler, [this, on_due] { on_due(*this); }),
      on_outcome_(std::move(on_outcome)) {}

void Fragment::prepare(DiskPath& via, bool use_write_same, Bytes zeros) {
    const scsi::LunInfo& info = via.lun;
    path = &via;
    lun = info.lun;
    covered = std::min(remaining, command_limit(*request, via, use_write_same));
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
            cdb = scsi::write(extent, request->force_unit_access);
            data = callers_data();
            break;
        case Operation::flush:
            cdb = scsi::synchronize_cache();
            direction = srp::DataDirection::none;
            data = {};
            break;
        case Operation::trim:
            cdb = scsi::unmap();
            unmap_ = {.first_block = extent.first_block, .blocks = extent.blocks};
            data = std::as_writable_bytes(std::span(&unmap_, 1));
            break;
        case Operation::write_zeroes:
            if (sends_write_same(*request, use_write_same)) {
                cdb = scsi::write_same(extent, request->may_deallocate && info.unmapped_reads_zero);
                data = zeros.first(info.block_size);
            } else {
                cdb = scsi::write(extent, request->force_unit_access);
                data = zeros.first(covered);
            }
            break;
    }
}

}  // namespace twinpath::mpio
