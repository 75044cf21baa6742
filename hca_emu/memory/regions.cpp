#include "hca_emu/memory/regions.hpp"

#include <fmt/core.h>

#include "hca_emu/limits.hpp"

namespace twinpath::emu {
namespace {

using verbs::Access;
using verbs::DmaDirection;

constexpr unsigned kKeyBits = 32;
constexpr Flags<Access> kRemoteAccess{Access::remote_read, Access::remote_write,
                                      Access::remote_atomic};

DmaDirection direction_of(Flags<Access> wanted) {
    if (wanted.has(Access::remote_atomic)) {
        return DmaDirection::bidirectional;
    }
    const bool writes = wanted.has(Access::local_write) || wanted.has(Access::remote_write);
    return writes ? DmaDirection::from_device : DmaDirection::to_device;
}

bool lets_peers_write(Flags<Access> access) {
    return access.has(Access::remote_write) || access.has(Access::remote_atomic);
}

// Empty unless all of the range lies within the `size` bytes from `start`.
std::optional<size_t> offset_of(const KeyedRange& range, uint64_t start, size_t size) {
    if (range.address < start || !fits_within(range.address - start, range.length, size)) {
        return std::nullopt;
    }
    return range.address - start;
}

}  // namespace

Result<verbs::MemoryRegion> RegionTable::add_virtual(DomainId domain, Bytes memory,
                                                     uint64_t address, Flags<Access> access) {
    return add({.kind = Kind::virtual_memory,
                .access = access,
                .domain = domain,
                .address = address,
                .length = memory.size(),
                .memory = memory.data()});
}

Result<void> RegionTable::change_virtual(verbs::MemoryRegion& changed, DomainId domain,
                                         Bytes memory, uint64_t address, Flags<Access> access) {
    const std::optional<uint64_t> handle = changed.handle_for(*this);
    if (!handle || regions_.find(*handle) == nullptr) {
        return Error{Errc::invalid_handle, "the region is not one of this HCA; register it anew"};
    }
    if (has_windows(*handle)) {
        return Error{Errc::in_use, "a window is bound to the region; unbind it first"};
    }
    const Result<verbs::MemoryRegion> model = add_virtual(domain, memory, address, access);
    TWINPATH_TRY(model);
    Region& region = *regions_.find(*handle) = *regions_.find(*model->handle_for(*this));
    region.handle = *handle;
    changed.move_to(address, memory.size());
    return {};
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
    if (!fits_within(region.address, region.length, UINT64_MAX)) {
        return Error{Errc::invalid_argument,
                     "the region runs past the end of the address space; start it lower"};
    }
    if (lets_peers_write(region.access) && !region.access.has(Access::local_write)) {
        return Error{Errc::invalid_argument,
                     "remote writes and atomics need local write access; add local_write"};
    }
    verbs::MemoryRegion::Description description{region.address, region.length};
    const std::optional<uint64_t> id = regions_.insert(std::move(region));
    if (!id) {
        return Error{Errc::exhausted,
                     fmt::format("the HCA has {} memory regions; release some first", kCapacity)};
    }
    regions_.find(*id)->handle = *id;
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
    windows_.revoke_all(domain);
    regions_.for_each([&](uint64_t id, const Region& region) {
        if (region.domain == domain) {
            regions_.erase(id);
        }
    });
}

bool RegionTable::bind(const KeyUser& user, const verbs::WindowBinding& binding) {
    WindowTable::Window* window = windows_.find(user.domain, to_underlying(binding.key));
    if (window == nullptr) {
        return false;
    }
    const bool is_type1 = window->type == verbs::WindowType::type1;
    if (is_type1 ? binding.is_zero_based : window->binding || binding.length == 0) {
        return false;
    }
    std::optional<WindowTable::Binding> bound;
    if (binding.length > 0) {
        const KeyedRange range{to_underlying(binding.region), binding.address, binding.length};
        const Region* region = find(user.domain, range.key);
        if (region == nullptr || !region->access.has(Access::window_bind) ||
            (lets_peers_write(binding.access) && !region->access.has(Access::local_write))) {
            return false;
        }
        const std::optional<size_t> offset = offset_of(range, region->address, region->length);
        if (!offset) {
            return false;
        }
        bound = {.region = region->handle,
                 .offset = *offset,
                 .address = binding.is_zero_based ? 0 : binding.address,
                 .length = binding.length,
                 .access = binding.access & kRemoteAccess,
                 .queue_pair = user.queue_pair};
    }
    window->key = to_underlying(binding.key);
    window->binding = bound;
    return true;
}

bool RegionTable::invalidate(DomainId domain, verbs::RKey key) {
    if (WindowTable::Window* window = windows_.find(domain, to_underlying(key))) {
        if (window->type != verbs::WindowType::type2 || window->key != to_underlying(key)) {
            return false;
        }
        window->binding.reset();
        return true;
    }
    Region* region = find(domain, to_underlying(key));
    if (region == nullptr || (region->kind != Kind::fast && region->kind != Kind::invalidated)) {
        return false;
    }
    region->kind = Kind::invalidated;
    return true;
}

Fault RegionTable::resolve(const KeyUser& user, const KeyedRange& range, Flags<Access> wanted,
                           std::vector<Bytes>& pieces) {
    if (WindowTable::is_window_key(range.key)) {
        return resolve_window(user, range, wanted, pieces);
    }
    Region* region = find(user.domain, range.key);
    if (region == nullptr || !region->access.has(wanted)) {
        return Fault::protection;
    }
    const std::optional<size_t> offset = offset_of(range, region->address, region->length);
    return offset ? locate(*region, *offset, range.length, wanted, pieces) : Fault::protection;
}

Fault RegionTable::resolve_window(const KeyUser& user, const KeyedRange& range,
                                  Flags<Access> wanted, std::vector<Bytes>& pieces) {
    const WindowTable::Window* window = windows_.find(user.domain, range.key);
    if (window == nullptr || window->key != range.key || !window->binding) {
        return Fault::protection;
    }
    const WindowTable::Binding& binding = *window->binding;
    const bool serves_user =
        window->type == verbs::WindowType::type1 || binding.queue_pair == user.queue_pair;
    // A window has no local key.
    const bool allows = !wanted.empty() && binding.access.has(wanted);
    Region* region = regions_.find(binding.region);
    const std::optional<size_t> offset = offset_of(range, binding.address, binding.length);
    if (!serves_user || !allows || region == nullptr || !offset) {
        return Fault::protection;
    }
    return locate(*region, binding.offset + *offset, range.length, wanted, pieces);
}

Fault RegionTable::locate(Region& region, size_t offset, size_t length, Flags<Access> wanted,
                          std::vector<Bytes>& pieces) {
    region.is_touched = true;
    switch (region.kind) {
        case Kind::virtual_memory:
            pieces.emplace_back(region.memory + offset, length);
            return Fault::none;
        case Kind::physical:
            return translate_extents(region, offset, length, direction_of(wanted), pieces);
        case Kind::fast:
            return translate({verbs::DmaAddress{region.address + offset}, length},
                             direction_of(wanted), pieces);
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
