#include "hca_emu/memory/regions.hpp"

#include <fmt/core.h>

#include "hca_emu/limits.hpp"

namespace twinpath::emu {
namespace {

using verbs::Access;
using verbs::DmaDirection;

constexpr unsigned kKeyBits = 32;

DmaDirection direction_of(Flags<Access> wanted) {
    if (wanted.has(Access::remote_atomic)) {
        return DmaDirection::bidirectional;
    }
    const bool writes = wanted.has(Access::local_write) || wanted.has(Access::remote_write);
    return writes ? DmaDirection::from_device : DmaDirection::to_device;
}

}  // namespace

Result<verbs::MemoryRegion> RegionTable::add_virtual(DomainId domain, Bytes memory,
                                                     Flags<Access> access) {
    return add({.kind = Kind::virtual_memory,
                .access = access,
                .domain = domain,
                .address = reinterpret_cast<uintptr_t>(memory.data()),
                .length = memory.size(),
                .memory = memory.data()});
}

Result<verbs::MemoryRegion> RegionTable::add_physical(DomainId domain,
                                                      std::span<const verbs::DmaRange> ranges,
                                                      uint64_t address, Flags<Access> access) {
    TWINPATH_TRY(check_range("the number of DMA ranges", ranges.size(), 1, kMaxPhysicalRanges));
    Region region{.kind = Kind::physical, .access = access, .domain = domain, .address = address};
    for (const verbs::DmaRange& range : ranges) {
        TWINPATH_TRY(check_range("the length of a DMA range", range.length, 1, UINT32_MAX));
        region.length += range.length;
        region.extents.push_back({region.length, range});
    }
    if (!fits_within(address, region.length, UINT64_MAX)) {
        return Error{Errc::invalid_argument,
                     "the region runs past the end of the address space; start it lower"};
    }
    return add(std::move(region));
}

Result<verbs::MemoryRegion> RegionTable::add_fast(DomainId domain, const verbs::DmaMapping& mapping,
                                                  Flags<Access> access) {
    if (mapping.adapter() != &iommu_) {
        return Error{Errc::invalid_handle,
                     "the buffer is not mapped on this HCA; map it with this HCA's DMA adapter"};
    }
    return add({.kind = Kind::fast,
                .access = access,
                .domain = domain,
                .address = to_underlying(mapping.range().address),
                .length = mapping.range().length});
}

Result<verbs::MemoryRegion> RegionTable::add(Region region) {
    if (region.length == 0) {
        return Error{Errc::invalid_argument, "an empty buffer cannot be registered"};
    }
    const Flags<Access> access = region.access;
    const bool peer_writes = access.has(Access::remote_write) || access.has(Access::remote_atomic);
    if (peer_writes && !access.has(Access::local_write)) {
        return Error{Errc::invalid_argument,
                     "remote writes and atomics need local write access; add local_write"};
    }
    verbs::MemoryRegion::Description description{region.address, region.length};
    const std::optional<uint64_t> id = regions_.insert(std::move(region));
    if (!id) {
        return Error{Errc::exhausted,
                     fmt::format("the HCA has {} memory regions; release some first", kCapacity)};
    }
    description.local_key = verbs::LKey{static_cast<uint32_t>(*id)};
    description.remote_key = verbs::RKey{static_cast<uint32_t>(*id)};
    return verbs::MemoryRegion(*this, *id, description);
}

void RegionTable::revoke(uint64_t handle) {
    if (regions_.find(handle) != nullptr) {
        regions_.erase(handle);
    }
}

bool RegionTable::is_untouched(uint64_t handle) {
    const Region* region = regions_.find(handle);
    return region != nullptr && !region->is_touched;
}

void RegionTable::revoke_all(DomainId domain) {
    regions_.for_each([&](uint64_t id, const Region& region) {
        if (region.domain == domain) {
            regions_.erase(id);
        }
    });
}

bool RegionTable::invalidate(DomainId domain, verbs::RKey key) {
    Region* region = find(domain, to_underlying(key));
    if (region == nullptr || (region->kind != Kind::fast && region->kind != Kind::invalidated)) {
        return false;
    }
    region->kind = Kind::invalidated;
    return true;
}

Fault RegionTable::resolve(DomainId domain, const KeyedRange& range, Flags<Access> wanted,
                           std::vector<Bytes>& pieces) {
    Region* region = find(domain, range.key);
    if (region == nullptr || !region->access.has(wanted) || range.address < region->address) {
        return Fault::protection;
    }
    const size_t offset = range.address - region->address;
    if (!fits_within(offset, range.length, region->length)) {
        return Fault::protection;
    }
    region->is_touched = true;
    switch (region->kind) {
        case Kind::virtual_memory:
            pieces.emplace_back(region->memory + offset, range.length);
            return Fault::none;
        case Kind::physical:
            return translate_extents(*region, offset, range.length, direction_of(wanted), pieces);
        case Kind::fast:
            return translate({verbs::DmaAddress{range.address}, range.length}, direction_of(wanted),
                             pieces);
        case Kind::invalidated:
            break;
    }
    return Fault::protection;
}

RegionTable::Region* RegionTable::find(DomainId domain, uint32_t key) {
    Region* region = regions_.find(key, kKeyBits);
    return region != nullptr && region->domain == domain ? region : nullptr;
}

Fault RegionTable::translate(verbs::DmaRange range, DmaDirection direction,
                             std::vector<Bytes>& pieces) {
    const std::optional<Bytes> memory = iommu_.translate(range, direction);
    if (!memory) {
        return Fault::dma;
    }
    pieces.push_back(*memory);
    return Fault::none;
}

Fault RegionTable::translate_extents(const Region& region, size_t offset, size_t length,
                                     DmaDirection direction, std::vector<Bytes>& pieces) {
    const size_t end = offset + length;
    auto extent = std::ranges::upper_bound(region.extents, offset, {}, &Extent::end);
    for (; offset < end; ++extent) {
        const size_t skipped = offset - (extent->end - extent->range.length);
        const verbs::DmaRange part{
            verbs::DmaAddress{to_underlying(extent->range.address) + skipped},
            std::min(end, extent->end) - offset};
        if (translate(part, direction, pieces) != Fault::none) {
            return Fault::dma;
        }
        offset += part.length;
    }
    return Fault::none;
}

}  // namespace twinpath::emu
