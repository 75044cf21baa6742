#include "hca_emu/identity.hpp"

#include "transport/io/text.hpp"

namespace twinpath::emu {
namespace {

// The locally administered bit, then "TWP".
constexpr uint64_t kGuidPrefix = 0x02545750;
constexpr unsigned kGuidSuffixBits = 32;

struct PciHeader {
    // PCI is little-endian. The IDs are not registered: the vendor's spells "tp".
    std::array<uint8_t, 2> vendor{0x74, 0x70};
    std::array<uint8_t, 2> device{0x01, 0x00};
    std::array<uint8_t, 2> command{0x06, 0x00};  // memory space, bus master
    std::array<uint8_t, 2> status{0x10, 0x00};   // has capabilities
    uint8_t revision = 1;
    std::array<uint8_t, 3> class_code{0x00, 0x07, 0x02};  // InfiniBand network controller
    Reserved<40> unused1{};
    uint8_t first_capability = 0x40;
    Reserved<11> unused2{};
};
static_assert(sizeof(PciHeader) == 0x40 && offsetof(PciHeader, first_capability) == 0x34);

struct GuidCapability {
    uint8_t id = 0x09;  // vendor-specific
    uint8_t next = 0;
    uint8_t length = 12;
    uint8_t reserved = 0;
    Be64 guid;
};
static_assert(sizeof(GuidCapability) == 12);

}  // namespace

verbs::Guid guid_for(const IpAddress& address) {
    const uint32_t suffix =
        address.is_v4() ? address.v4() : static_cast<uint32_t>(stable_hash(bytes_of(address.gid)));
    return verbs::Guid{kGuidPrefix << kGuidSuffixBits | suffix};
}

bool is_twinpath_guid(verbs::Guid guid) {
    return to_underlying(guid) >> kGuidSuffixBits == kGuidPrefix;
}

ConfigurationSpace configuration_space(verbs::Guid guid) {
    ConfigurationSpace space{};
    const size_t offset = store(space, 0, PciHeader{});
    store(space, offset, GuidCapability{.guid = to_underlying(guid)});
    return space;
}

}  // namespace twinpath::emu
