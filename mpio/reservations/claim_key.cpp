#include "mpio/reservations/claim_key.hpp"

#include <fmt/core.h>

#include <bit>

#include "transport/io/text.hpp"

namespace twinpath::mpio {
namespace {

struct ClaimKeyLayout {
    static constexpr uint8_t kMark = 'T';
    static constexpr uint8_t kKind = 0xc0;
    static constexpr uint8_t kShared = 0x01;
    static constexpr uint8_t kIpv6 = 0x02;

    uint8_t mark = kMark;
    uint8_t kind = kKind;
    Be16 initiator_hash;
    Be32 address;
};
static_assert(sizeof(ClaimKeyLayout) == sizeof(scsi::ReservationKey));

}  // namespace

ClaimKey ClaimKey::of(const IpAddress& address, const srp::PortId& initiator, bool is_shared) {
    const std::string id = initiator.to_string();
    return {.is_shared = is_shared,
            .is_ipv6 = !address.is_v4(),
            .initiator_hash = static_cast<uint16_t>(stable_hash(text_bytes(id)) >> 32),
            .address = load<Be32>(bytes_of(address.gid), address.gid.size() - sizeof(Be32))->get()};
}

std::optional<ClaimKey> ClaimKey::decode(scsi::ReservationKey key) {
    using Layout = ClaimKeyLayout;
    const auto layout = std::bit_cast<Layout>(Be64(to_underlying(key)));
    if (layout.mark != Layout::kMark ||
        (layout.kind & ~(Layout::kShared | Layout::kIpv6)) != Layout::kKind) {
        return std::nullopt;
    }
    return ClaimKey{.is_shared = (layout.kind & Layout::kShared) != 0,
                    .is_ipv6 = (layout.kind & Layout::kIpv6) != 0,
                    .initiator_hash = layout.initiator_hash.get(),
                    .address = layout.address.get()};
}

scsi::ReservationKey ClaimKey::encode() const {
    using Layout = ClaimKeyLayout;
    const int kind =
        Layout::kKind | (is_shared ? Layout::kShared : 0) | (is_ipv6 ? Layout::kIpv6 : 0);
    const Layout layout{
        .kind = static_cast<uint8_t>(kind), .initiator_hash = initiator_hash, .address = address};
    return scsi::ReservationKey{std::bit_cast<Be64>(layout).get()};
}

bool ClaimKey::is_of_same_host_as(const ClaimKey& other) const {
    return is_ipv6 == other.is_ipv6 && initiator_hash == other.initiator_hash &&
           address == other.address;
}

std::string ClaimKey::holder() const {
    if (is_ipv6) {
        return fmt::format("the host whose IPv6 address ends in {:x}:{:x}", address >> 16,
                           address & 0xffff);
    }
    return "the host at " + IpAddress::from_v4(address).to_string();
}

}  // namespace twinpath::mpio
