#include "transport/ibverbs/memory.hpp"

#include <algorithm>

#include "transport/ibverbs/context.hpp"

namespace twinpath::ibverbs {

using verbs::Access;
using verbs::DmaAddress;

std::optional<DmaAddress> IdentityDmaAdapter::address_of(ConstBytes buffer) const {
    const auto start = reinterpret_cast<uint64_t>(buffer.data());
    const bool mapped = std::ranges::any_of(ranges_, [&](const Range& range) {
        return range.start <= start &&
               fits_within(start - range.start, buffer.size(), range.length);
    });
    return mapped ? std::optional(DmaAddress{start}) : std::nullopt;
}

Result<DmaAddress> IdentityDmaAdapter::add_mapping(Bytes buffer,
                                                   verbs::DmaDirection /*direction*/) {
    const Range range{reinterpret_cast<uint64_t>(buffer.data()), buffer.size()};
    ranges_.insert(std::ranges::upper_bound(ranges_, range), range);
    return DmaAddress{range.start};
}

// Mappings that start at one address cannot be told apart. Dropping the longest means that
// address_of() never answers for memory that is no longer mapped.
void IdentityDmaAdapter::remove_mapping(DmaAddress address) {
    const auto after = std::ranges::upper_bound(ranges_, to_underlying(address), {}, &Range::start);
    assert(after != ranges_.begin());
    ranges_.erase(after - 1);
}

Result<verbs::MemoryRegion> RegionTable::add(const Context& owner,
                                             const std::shared_ptr<ibv_pd>& domain, Bytes memory,
                                             Flags<Access> access) {
    if (memory.empty()) {
        return Error{Errc::invalid_argument, "an empty buffer cannot be registered"};
    }
    if ((access.has(Access::remote_write) || access.has(Access::remote_atomic)) &&
        !access.has(Access::local_write)) {
        return Error{Errc::invalid_argument, "remote writes and atomics also need local_write"};
    }
    const auto address = reinterpret_cast<uint64_t>(memory.data());
    Owned<ibv_mr> region;
    TWINPATH_ASSIGN(
        region, owner.device().register_memory(*domain, memory, address, to_access_flags(access)));
    const verbs::MemoryRegion::Description description{.address = address,
                                                       .length = memory.size(),
                                                       .local_key = verbs::LKey{region->lkey},
                                                       .remote_key = verbs::RKey{region->rkey}};

    if (free_slots_.empty()) {
        free_slots_.push_back(static_cast<uint32_t>(slots_.size()));
        slots_.emplace_back();
    }
    const uint32_t index = free_slots_.back();
    free_slots_.pop_back();
    Slot& slot = slots_[index];
    slot.owner = &owner;
    slot.domain = domain;
    slot.entry = LockedMemory::of_process().enter_region(memory.size());
    slot.region = std::move(region);
    return verbs::MemoryRegion(*this, uint64_t{slot.generation} << 32 | index, description);
}

void RegionTable::revoke(uint64_t handle) {
    const auto index = static_cast<uint32_t>(handle);
    if (slots_[index].generation == handle >> 32) {
        release(index);
    }
}

void RegionTable::revoke_all_of(const Context& owner) {
    for (uint32_t index = 0; index < slots_.size(); ++index) {
        if (slots_[index].owner == &owner) {
            release(index);
        }
    }
}

void RegionTable::release(uint32_t index) {
    Slot& slot = slots_[index];
    slot.region.reset();
    slot.entry.reset();
    slot.domain.reset();
    slot.owner = nullptr;
    ++slot.generation;
    free_slots_.push_back(index);
}

}  // namespace twinpath::ibverbs
