#pragma once

#include <functional>

#include "hca_emu/memory/regions.hpp"

namespace twinpath::emu {

// Host memory that has passed every check, in order.
using Pieces = std::span<const Bytes>;

// The sizes must be equal.
void scatter(ConstBytes from, Pieces to);
void gather(Pieces from, Bytes to);
// For the next packet of a message, whose memory most likely follows that of this one.
void prefetch_after(Pieces pieces);

constexpr Flags<verbs::Access> kLocalRead;

// Host memory as one queue pair may reach it. A lookup gives all of a range or nothing, and
// its result must be used at once: the next lookup overwrites it, and keys can be revoked.
class MemoryView {
public:
    MemoryView(RegionTable& regions, const KeyUser& user, std::function<void()> on_dma_fault);

    // Part of a scatter/gather list, which must be long enough.
    std::optional<Pieces> find(std::span<const verbs::LocalSegment> segments, size_t offset,
                               size_t length, Flags<verbs::Access> wanted);
    // An empty range needs no key.
    std::optional<Pieces> find(const KeyedRange& range, Flags<verbs::Access> wanted);

    bool bind(const verbs::WindowBinding& binding) { return regions_.bind(user_, binding); }
    bool invalidate(verbs::RKey key) { return regions_.invalidate(user_.domain, key); }

private:
    bool append(const KeyedRange& range, Flags<verbs::Access> wanted);

    RegionTable& regions_;
    KeyUser user_;
    std::function<void()> on_dma_fault_;
    std::vector<Bytes> pieces_;
};

}  // namespace twinpath::emu
