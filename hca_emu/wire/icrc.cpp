#include "hca_emu/wire/icrc.hpp"

#include <endian.h>
#include <isa-l/crc.h>

namespace twinpath::emu {
namespace {

// Stands in for the local route header of InfiniBand.
constexpr Be64 kMaskedRouteHeader = ~uint64_t{0};

// Polynomials over GF(2), modulo that of CRC-32. As in the CRC register, x^0 is the top bit.
constexpr uint32_t kCrcPolynomial = 0xedb88320;
constexpr uint32_t kOne = 0x80000000;

constexpr uint32_t times_x(uint32_t value) {
    return (value >> 1) ^ (kCrcPolynomial & -(value & 1));
}

constexpr uint32_t over_x(uint32_t value) {
    return (value & kOne) != 0 ? (value ^ kCrcPolynomial) << 1 | 1 : value << 1;
}

constexpr uint32_t multiply(uint32_t first, uint32_t second) {
    uint32_t product = 0;
    for (int power = 0; power < 32; ++power) {
        product ^= second & -(first >> 31);
        first <<= 1;
        second = times_x(second);
    }
    return product;
}

using PowerTable = std::array<uint32_t, 256>;

// Entry n is x^(-8 * step * n), which takes the register back through step * n zero bytes.
constexpr PowerTable make_rewind_table(size_t step) {
    uint32_t factor = kOne;
    for (size_t bit = 0; bit < 8 * step; ++bit) {
        factor = over_x(factor);
    }
    PowerTable table{kOne};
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

uint32_t crc32(uint32_t so_far, ConstBytes bytes) {
    return crc32_gzip_refl(so_far, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

uint16_t udp_length(size_t packet_size) {
    return static_cast<uint16_t>(sizeof(UdpHeader) + packet_size + kIcrcSize);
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

}  // namespace

Ipv4Header Ipv4Header::around(const Datagram& datagram, size_t packet_size) {
    return {.total_length = static_cast<uint16_t>(sizeof(Ipv4Header) + udp_length(packet_size)),
            .id = datagram.ipv4_id,
            .source = datagram.source.address.v4(),
            .destination = datagram.destination.address.v4()};
}

Ipv6Header Ipv6Header::around(const Datagram& datagram, size_t packet_size) {
    return {.payload_length = udp_length(packet_size),
            .source = datagram.source.address.gid,
            .destination = datagram.destination.address.gid};
}

UdpHeader UdpHeader::around(const Datagram& datagram, size_t packet_size) {
    return {.source_port = datagram.source.port,
            .destination_port = datagram.destination.port,
            .length = udp_length(packet_size)};
}

uint32_t compute_icrc(const Datagram& datagram, ConstBytes packet) {
    assert(packet.size() >= kShortestRocePacket);
    UdpHeader udp = UdpHeader::around(datagram, packet.size());
    udp.checksum = 0xffff;

    std::array<std::byte, sizeof(kMaskedRouteHeader) + sizeof(Ipv6Header) + sizeof(UdpHeader) +
                              kShortestRocePacket>
        masked;
    size_t bth = store(masked, 0, kMaskedRouteHeader);
    bth = store_masked_ip_header(masked, bth, datagram, packet.size());
    bth = store(masked, bth, udp);
    std::memcpy(&masked[bth], packet.data(), kShortestRocePacket);
    masked[bth + kIcrcMaskedByte] = std::byte{0xff};

    const uint32_t of_headers = crc32(0, std::span(masked).first(bth + kShortestRocePacket));
    return crc32(of_headers, packet.subspan(kShortestRocePacket));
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
