#include "hca_emu/memory/memory_view.hpp"

#include "hca_emu/limits.hpp"
#include "transport/io/prefetch.hpp"

namespace twinpath::emu {

void scatter(ConstBytes from, Pieces to) {
    for (const Bytes piece : to) {
        from = from.subspan(copy_bytes(from.first(piece.size()), piece));
    }
}

void gather(Pieces from, Bytes to) {
    for (const Bytes piece : from) {
        to = to.subspan(copy_bytes(piece, to));
    }
}

void prefetch_after(Pieces pieces) {
    prefetch_page(std::to_address(pieces.back().end()));
}

MemoryView::MemoryView(RegionTable& regions, const KeyUser& user,
                       std::function<void()> on_dma_fault)
    : regions_(regions), user_(user), on_dma_fault_(std::move(on_dma_fault)) {
    pieces_.reserve(kMaxSegments);
}

std::optional<Pieces> MemoryView::find(std::span<const verbs::LocalSegment> segments, size_t offset,
                                       size_t length, Flags<verbs::Access> wanted) {
    pieces_.clear();
    for (const verbs::LocalSegment& segment : segments) {
        const size_t skipped = std::min<size_t>(offset, segment.length);
        const size_t taken = std::min(length, segment.length - skipped);
        if (!append({to_underlying(segment.key), segment.address + skipped, taken}, wanted)) {
            return std::nullopt;
        }
        offset -= skipped;
        length -= taken;
    }
    assert(length == 0);
    return pieces_;
}

std::optional<Pieces> MemoryView::find(const KeyedRange& range, Flags<verbs::Access> wanted) {
    pieces_.clear();
    if (!append(range, wanted)) {
        return std::nullopt;
    }
    return pieces_;
}

bool MemoryView::append(const KeyedRange& range, Flags<verbs::Access> wanted) {
    if (range.length == 0) {
        return true;
    }
    const Fault fault = regions_.resolve(user_, range, wanted, pieces_);
    if (fault == Fault::dma) {
        on_dma_fault_();
    }
    return fault == Fault::none;
}

}  // namespace twinpath::emu
