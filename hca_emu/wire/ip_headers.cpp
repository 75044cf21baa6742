#include "hca_emu/wire/ip_headers.hpp"

namespace twinpath::emu {

namespace {

uint16_t udp_length(size_t packet_size) {
    return static_cast<uint16_t>(sizeof(UdpHeader) + packet_size + kIcrcSize);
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

uint16_t internet_checksum(std::initializer_list<ConstBytes> parts) {
    uint64_t sum = 0;
    for (const ConstBytes part : parts) {
        for (size_t i = 0; i < part.size(); ++i) {
            sum += std::to_integer<uint64_t>(part[i]) << (i % 2 == 0 ? 8 : 0);
        }
    }
    return static_cast<uint16_t>(UINT16_MAX - sum % UINT16_MAX);
}

}  // namespace twinpath::emu
