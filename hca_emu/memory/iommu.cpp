#include "hca_emu/memory/iommu.hpp"

#include <fmt/core.h>

#include "hca_emu/limits.hpp"

namespace twinpath::emu {
namespace {

constexpr uint64_t low_bits(uint64_t value, unsigned count) {
    return value & ((uint64_t{1} << count) - 1);
}

}  // namespace

Iommu::Iommu(verbs::Guid owner, uint64_t seed) : mappings_(seed) {
    // Folding gives different tags to addresses that differ in one byte. HCAs whose tags are equal
    // all the same are kept apart by the random IDs of their mappings.
    for (uint64_t rest = to_underlying(owner); rest != 0; rest >>= kTagBits) {
        tag_ ^= low_bits(rest, kTagBits);
    }
}

std::optional<verbs::DmaAddress> Iommu::address_of(ConstBytes buffer) const {
    std::optional<verbs::DmaAddress> address;
    mappings_.for_each([&](uint64_t id, const Mapping& mapping) {
        const size_t offset = reinterpret_cast<uintptr_t>(buffer.data()) -
                              reinterpret_cast<uintptr_t>(mapping.buffer.data());
        const size_t size = mapping.buffer.size();
        if (!address && offset < size && fits_within(offset, buffer.size(), size)) {
            address = make_address(id, offset);
        }
    });
    return address;
}

std::optional<Bytes> Iommu::translate(verbs::DmaRange range, verbs::DmaDirection direction) {
    const uint64_t address = to_underlying(range.address);
    const Mapping* mapping = mappings_.find(address >> kOffsetBits, kIdBits);
    if (mapping == nullptr || address >> (kIdBits + kOffsetBits) != tag_) {
        return std::nullopt;
    }
    const bool allowed =
        mapping->direction == direction || mapping->direction == verbs::DmaDirection::bidirectional;
    const uint64_t offset = low_bits(address, kOffsetBits);
    if (!allowed || !fits_within(offset, range.length, mapping->buffer.size())) {
        return std::nullopt;
    }
    return mapping->buffer.subspan(offset, range.length);
}

Result<verbs::DmaAddress> Iommu::add_mapping(Bytes buffer, verbs::DmaDirection direction) {
    TWINPATH_TRY(
        check_range("the size of a DMA mapping", buffer.size(), 1, uint64_t{1} << kOffsetBits));
    const std::optional<uint64_t> id = mappings_.insert({buffer, direction});
    if (!id) {
        return Error{Errc::exhausted, fmt::format("the HCA has {} DMA mappings; release some first",
                                                  Mappings::kCapacity)};
    }
    return make_address(*id, 0);
}

void Iommu::remove_mapping(verbs::DmaAddress address) {
    mappings_.erase(to_underlying(address) >> kOffsetBits);
}

verbs::DmaAddress Iommu::make_address(uint64_t id, size_t offset) const {
    return verbs::DmaAddress{(tag_ << kIdBits | low_bits(id, kIdBits)) << kOffsetBits | offset};
}

}  // namespace twinpath::emu
