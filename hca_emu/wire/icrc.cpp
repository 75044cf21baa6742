#include "hca_emu/wire/icrc.hpp"

#include <endian.h>

#include "hca_emu/wire/crc32.hpp"

namespace twinpath::emu {
namespace {

using polynomial::multiply;

// Stands in for the local route header of InfiniBand.
constexpr Be64 kMaskedRouteHeader = ~uint64_t{0};

constexpr size_t kLongPiece = 256;

using PowerTable = std::array<uint32_t, 256>;

// Entry n is x^(-8 * step * n), which takes the register back through step * n zero bytes.
constexpr PowerTable make_rewind_table(size_t step) {
    uint32_t factor = polynomial::kOne;
    for (size_t bit = 0; bit < 8 * step; ++bit) {
        factor = polynomial::over_x(factor);
    }
    PowerTable table{polynomial::kOne};
    for (size_t n = 1; n < table.size(); ++n) {
        table[n] = multiply(table[n - 1], factor);
    }
    return table;
}

constexpr PowerTable kRewindBytes = make_rewind_table(1);
constexpr PowerTable kRewindBlocks = make_rewind_table(kRewindBytes.size());

uint32_t rewind(uint32_t crc, uint16_t bytes) {
    const size_t block = kRewindBytes.size();
    return multiply(multiply(crc, kRewindBytes[bytes % block]), kRewindBlocks[bytes / block]);
}

size_t store_masked_ip_header(Bytes to, size_t offset, const Datagram& datagram, size_t size) {
    if (datagram.source.address.is_v4()) {
        Ipv4Header header = Ipv4Header::around(datagram, size);
        header.type_of_service = 0xff;
        header.time_to_live = 0xff;
        header.checksum = 0xffff;
        return store(to, offset, header);
    }
    Ipv6Header header = Ipv6Header::around(datagram, size);
    header.version_class_and_flow = 0x6fffffff;
    header.hop_limit = 0xff;
    return store(to, offset, header);
}

uint32_t icrc_of_beginning(const Datagram& datagram, ConstBytes beginning, size_t packet_size) {
    assert(beginning.size() >= kShortestRocePacket);
    UdpHeader udp = UdpHeader::around(datagram, packet_size);
    udp.checksum = 0xffff;

    // One call for all of a short packet is faster than two.
    const ConstBytes head =
        beginning.first(beginning.size() <= kLongPiece ? beginning.size() : kShortestRocePacket);
    std::array<std::byte,
               sizeof(kMaskedRouteHeader) + sizeof(Ipv6Header) + sizeof(UdpHeader) + kLongPiece>
        masked;
    size_t bth = store(masked, 0, kMaskedRouteHeader);
    bth = store_masked_ip_header(masked, bth, datagram, packet_size);
    bth = store(masked, bth, udp);
    copy_bytes(head, Bytes(masked).subspan(bth));
    masked[bth + kIcrcMaskedByte] = std::byte{0xff};

    const uint32_t of_head = crc32(0, std::span(masked).first(bth + head.size()));
    return crc32(of_head, beginning.subspan(head.size()));
}

}  // namespace

uint32_t compute_icrc(const Datagram& datagram, ConstBytes packet) {
    return icrc_of_beginning(datagram, packet, packet.size());
}

void seal_packet(const Datagram& datagram, std::span<const ConstBytes> pieces, Bytes payload) {
    const size_t packet_size = payload.size() - kIcrcSize;
    uint32_t crc = 0;
    size_t covered = 0;
    size_t copied = 0;
    const auto cover_what_is_copied = [&] {
        crc = covered == 0 ? icrc_of_beginning(datagram, payload.first(copied), packet_size)
                           : crc32(crc, payload.subspan(covered, copied - covered));
    };
    for (const ConstBytes piece : pieces) {
        if (piece.size() >= kLongPiece && copied >= kShortestRocePacket) {
            cover_what_is_copied();
            crc = copy_with_crc32(crc, piece, payload.subspan(copied));
            covered = copied + piece.size();
        } else {
            copy_bytes(piece, payload.subspan(copied));
        }
        copied += piece.size();
    }
    cover_what_is_copied();
    store_icrc(payload, crc);
}

uint32_t load_icrc(ConstBytes payload) {
    uint32_t stored = 0;
    std::memcpy(&stored, payload.last(kIcrcSize).data(), kIcrcSize);
    return le32toh(stored);
}

void store_icrc(Bytes payload, uint32_t icrc) {
    const uint32_t stored = htole32(icrc);
    std::memcpy(payload.last(kIcrcSize).data(), &stored, kIcrcSize);
}

std::optional<uint16_t> verify_icrc(const Datagram& datagram, ConstBytes payload) {
    if (payload.size() < kShortestRocePacket + kIcrcSize) {
        return std::nullopt;
    }
    const ConstBytes packet = payload.first(payload.size() - kIcrcSize);
    const uint32_t difference = compute_icrc(datagram, packet) ^ load_icrc(payload);
    if (difference == 0) {
        return datagram.ipv4_id;
    }
    if (!datagram.source.address.is_v4()) {
        return std::nullopt;
    }
    // A CRC is linear. If only the ID was wrong, the difference is that of the two IDs followed
    // by zeros to the end of the packet, and going back over those bytes leaves it bare.
    const size_t from_id_to_end =
        sizeof(Ipv4Header) - offsetof(Ipv4Header, id) + sizeof(UdpHeader) + packet.size();
    const uint32_t at_id = rewind(difference, static_cast<uint16_t>(from_id_to_end));
    if (at_id > UINT16_MAX) {
        return std::nullopt;
    }
    return static_cast<uint16_t>(datagram.ipv4_id ^ (at_id << 8 | at_id >> 8));
}

}  // namespace twinpath::emu
