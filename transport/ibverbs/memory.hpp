#pragma once

#include <vector>

#include "transport/ibverbs/library.hpp"
#include "transport/ibverbs/locked_memory.hpp"
#include "transport/verbs/dma.hpp"

namespace twinpath::ibverbs {

class Context;

// The kernel maps memory for DMA when it is registered, so this only keeps the books.
class IdentityDmaAdapter final : public verbs::DmaAdapter {
public:
    std::optional<verbs::DmaAddress> address_of(ConstBytes buffer) const override;

private:
    struct Range {
        uint64_t start = 0;
        size_t length = 0;

        auto operator<=>(const Range&) const = default;
    };

    Result<verbs::DmaAddress> add_mapping(Bytes buffer, verbs::DmaDirection direction) override;
    void remove_mapping(verbs::DmaAddress address) override;

    std::vector<Range> ranges_;  // sorted
};

// The registered memory of all of a device's contexts, since a MemoryRegion may outlive its own.
class RegionTable final : public verbs::KeyOwner {
public:
    Result<verbs::MemoryRegion> add(const Context& owner, const std::shared_ptr<ibv_pd>& domain,
                                    Bytes memory, Flags<verbs::Access> access);
    void revoke(uint64_t handle) override;
    void revoke_all_of(const Context& owner);

    size_t size() const { return slots_.size() - free_slots_.size(); }

private:
    struct Slot {
        uint32_t generation = 0;
        const Context* owner = nullptr;
        std::shared_ptr<ibv_pd> domain;
        LockedMemory::Entry entry;
        Owned<ibv_mr> region;
    };

    void release(uint32_t index);

    std::vector<Slot> slots_;
    std::vector<uint32_t> free_slots_;
};

}  // namespace twinpath::ibverbs
