#include "tools/export/nbd/payload_arena.hpp"

#include <functional>

namespace twinpath::exports::nbd {
namespace {

constexpr size_t kAlignment = 4 * kKiB;

}  // namespace

PayloadArena::PayloadArena(PageBuffer memory, size_t max_buffers) : memory_(std::move(memory)) {
    taken_.reserve(max_buffers);
}

Bytes PayloadArena::take(size_t size) {
    assert(size > 0);
    const size_t rounded = (size + kAlignment - 1) / kAlignment * kAlignment;
    size_t gap_begin = 0;
    auto next = taken_.begin();
    for (; next != taken_.end() && next->begin - gap_begin < rounded; ++next) {
        gap_begin = next->end;
    }
    if (!fits_within(gap_begin, rounded, memory_.bytes().size())) {
        return {};
    }
    taken_.insert(next, {gap_begin, gap_begin + rounded});
    return memory_.bytes().subspan(gap_begin, size);
}

bool PayloadArena::owns(ConstBytes buffer) const {
    const ConstBytes all = memory_.bytes();
    return !std::less{}(buffer.data(), all.data()) &&
           std::less{}(buffer.data(), all.data() + all.size());
}

void PayloadArena::give_back(Bytes buffer) {
    const size_t begin = buffer.data() - memory_.bytes().data();
    const auto extent = std::ranges::lower_bound(taken_, begin, {}, &Extent::begin);
    assert(extent != taken_.end() && extent->begin == begin);
    taken_.erase(extent);
}

}  // namespace twinpath::exports::nbd
