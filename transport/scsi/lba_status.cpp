#include "transport/scsi/lba_status.hpp"

namespace twinpath::scsi {

std::vector<BlockRun> parse_lba_status(ConstBytes data, uint64_t first_block, uint64_t blocks) {
    const auto header = load<LbaStatusHeader>(data);
    if (!header) {
        return {};
    }
    const ConstBytes stated =
        data.first(std::min(data.size(), sizeof(header->length) + header->length.get()));
    std::vector<BlockRun> runs;
    uint64_t next = first_block;
    for (size_t index = 0;
         const auto descriptor = load<LbaStatusDescriptor>(stated, lba_status_size(index));
         ++index) {
        const uint64_t start = descriptor->first_block.get();
        const uint64_t count = descriptor->blocks.get();
        // Some targets begin with the whole extent that the first block lies in.
        const bool follows = index == 0 ? start <= next : start == next;
        if (!follows || !fits_within(start, count, UINT64_MAX) || start + count <= next) {
            return {};
        }
        const uint64_t wanted = std::min(start + count - next, blocks);
        next = start + count;
        blocks -= wanted;
        const bool is_deallocated =
            (descriptor->provisioning & 0x0f) == LbaStatusDescriptor::kDeallocated;
        if (!runs.empty() && runs.back().is_deallocated == is_deallocated) {
            runs.back().blocks += wanted;
        } else if (wanted > 0) {
            runs.push_back({wanted, is_deallocated});
        }
    }
    return runs;
}

}  // namespace twinpath::scsi
