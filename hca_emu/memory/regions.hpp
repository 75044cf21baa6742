#pragma once

#include <vector>

#include "hca_emu/memory/iommu.hpp"
#include "hca_emu/memory/windows.hpp"

namespace twinpath::emu {

enum class Fault { none, protection, dma };

// Memory as a work request or a peer names it. A region's local and remote keys are equal.
struct KeyedRange {
    uint32_t key = 0;
    uint64_t address = 0;
    size_t length = 0;
};

// Who uses a key.
struct KeyUser {
    DomainId domain{};
    verbs::QpNumber queue_pair{};
};

// One HCA's memory regions and windows. Every access to host memory goes through resolve().
class RegionTable final : public verbs::KeyOwner, Pinned {
    static constexpr unsigned kIndexBits = 16;

public:
    static constexpr uint32_t kCapacity = uint32_t{1} << kIndexBits;

    RegionTable(Iommu& iommu, uint64_t seed) : iommu_(iommu), regions_(seed), windows_(~seed) {}
    virtual ~RegionTable() = default;

    size_t size() const { return regions_.size(); }

    Result<verbs::MemoryRegion> add_virtual(DomainId domain, Bytes memory, uint64_t address,
                                            Flags<verbs::Access> access);
    Result<void> change_virtual(verbs::MemoryRegion& changed, DomainId domain, Bytes memory,
                                uint64_t address, Flags<verbs::Access> access);
    Result<verbs::MemoryRegion> add_physical(DomainId domain,
                                             std::span<const verbs::DmaRange> ranges,
                                             uint64_t address, Flags<verbs::Access> access);
    Result<verbs::MemoryRegion> add_fast(DomainId domain, const verbs::DmaMapping& mapping,
                                         Flags<verbs::Access> access);
    Result<verbs::MemoryRegion> add_window(DomainId domain, verbs::WindowType type) {
        return windows_.add(domain, type);
    }

    void revoke(uint64_t handle) override;
    bool is_untouched(uint64_t handle) override;
    bool has_windows(uint64_t handle) override { return windows_.any_is_bound_to(handle); }
    void revoke_all(DomainId domain);
    // False, having changed nothing, if the window or the region does not allow it.
    bool bind(const KeyUser& user, const verbs::WindowBinding& binding);
    // False unless the key is that of a fast registration or a type 2 window, in this domain.
    bool invalidate(DomainId domain, verbs::RKey key);

    // Checks key, domain, rights, bounds and mapping, and appends the host memory to `pieces`.
    // No rights at all means local reading.
    Fault resolve(const KeyUser& user, const KeyedRange& range, Flags<verbs::Access> wanted,
                  std::vector<Bytes>& pieces);

private:
    enum class Kind : uint8_t { virtual_memory, physical, fast, invalidated };

    struct Extent {
        size_t end = 0;  // the offset in the region just past it
        verbs::DmaRange range;
    };

    struct Region {
        Kind kind{};
        Flags<verbs::Access> access;
        DomainId domain{};
        uint64_t address = 0;  // if fast, a DMA address
        size_t length = 0;
        std::byte* memory = nullptr;  // if virtual
        std::vector<Extent> extents;  // if physical
        uint64_t handle = 0;
        bool is_touched = false;
    };

    Result<verbs::MemoryRegion> add(Region region);
    Region* find(DomainId domain, uint32_t key);
    Fault resolve_window(const KeyUser& user, const KeyedRange& range, Flags<verbs::Access> wanted,
                         std::vector<Bytes>& pieces);
    Fault locate(Region& region, size_t offset, size_t length, Flags<verbs::Access> wanted,
                 std::vector<Bytes>& pieces);
    Fault translate(verbs::DmaRange range, verbs::DmaDirection direction,
                    std::vector<Bytes>& pieces);
    Fault translate_extents(const Region& region, size_t offset, size_t length,
                            verbs::DmaDirection direction, std::vector<Bytes>& pieces);

    Iommu& iommu_;
    SlotTable<Region, kIndexBits> regions_;
    WindowTable windows_;
};

}  // namespace twinpath::emu
