#pragma once

#include "hca_emu/slot_table.hpp"
#include "transport/verbs/dma.hpp"

namespace twinpath::emu {

// One HCA's DMA address space. From the top, an address holds a tag that stands for the HCA, the
// ID of a mapping, and an offset into that mapping.
class Iommu final : public verbs::DmaAdapter {
public:
    Iommu(verbs::Guid owner, uint64_t seed);
    ~Iommu() override = default;

    std::optional<verbs::DmaAddress> address_of(ConstBytes buffer) const override;

    // Empty unless the range lies in one mapping that allows the direction.
    std::optional<Bytes> translate(verbs::DmaRange range, verbs::DmaDirection direction);

private:
    static constexpr unsigned kOffsetBits = 30;
    static constexpr unsigned kIndexBits = 16;
    static constexpr unsigned kIdBits = 24;
    static constexpr unsigned kTagBits = 64 - kIdBits - kOffsetBits;

    struct Mapping {
        Bytes buffer;
        verbs::DmaDirection direction{};
    };
    using Mappings = SlotTable<Mapping, kIndexBits>;

    Result<verbs::DmaAddress> add_mapping(Bytes buffer, verbs::DmaDirection direction) override;
    void remove_mapping(verbs::DmaAddress address) override;

    verbs::DmaAddress make_address(uint64_t id, size_t offset) const;

    uint64_t tag_ = 0;
    Mappings mappings_;
};

}  // namespace twinpath::emu
