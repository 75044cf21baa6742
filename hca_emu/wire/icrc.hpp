#pragma once

#include <optional>

#include "transport/io/address.hpp"

// The invariant CRC that ends a RoCEv2 packet. It covers the IP and UDP headers too, less the
// fields that routers change. A `packet` runs from the BTH to the end of the padding.
namespace twinpath::emu {

constexpr uint16_t kRoceUdpPort = 4791;
constexpr size_t kIcrcSize = 4;
constexpr size_t kShortestRocePacket = 12;  // a BTH

// Switches mark congestion in this byte of the BTH, so the ICRC leaves it out.
constexpr size_t kIcrcMaskedByte = 4;

// What the ICRC needs to know of the headers around a packet. IPv4 is taken to have DF set.
struct Datagram {
    Endpoint source;
    Endpoint destination;
    uint16_t ipv4_id = 0;
};

struct Ipv4Header {
    static Ipv4Header around(const Datagram& datagram, size_t packet_size);

    uint8_t version_and_length = 0x45;
    uint8_t type_of_service = 0;
    Be16 total_length;
    Be16 id;
    Be16 flags_and_offset = 0x4000;  // DF
    uint8_t time_to_live = 64;
    uint8_t protocol = 17;  // UDP
    Be16 checksum;
    Be32 source;
    Be32 destination;
};
static_assert(sizeof(Ipv4Header) == 20);

struct Ipv6Header {
    static Ipv6Header around(const Datagram& datagram, size_t packet_size);

    Be32 version_class_and_flow = 0x60000000;
    Be16 payload_length;
    uint8_t next_header = 17;  // UDP
    uint8_t hop_limit = 64;
    std::array<uint8_t, 16> source{};
    std::array<uint8_t, 16> destination{};
};
static_assert(sizeof(Ipv6Header) == 40);

struct UdpHeader {
    static UdpHeader around(const Datagram& datagram, size_t packet_size);

    Be16 source_port;
    Be16 destination_port;
    Be16 length;
    Be16 checksum;
};
static_assert(sizeof(UdpHeader) == 8);

uint32_t compute_icrc(const Datagram& datagram, ConstBytes packet);

// Fills `payload`, which has just the room, with the pieces of a packet and their ICRC.
void seal_packet(const Datagram& datagram, std::span<const ConstBytes> pieces, Bytes payload);

// Both take a packet with its ICRC, which is stored least significant byte first.
uint32_t load_icrc(ConstBytes payload);
void store_icrc(Bytes payload, uint32_t icrc);

// Checks a packet with its ICRC, for a receiver that cannot see the IPv4 ID. Returns the one ID
// with which it is intact, trying `datagram.ipv4_id` first; for IPv6 that is the only answer.
// Random damage has some such ID once in 65536 times.
std::optional<uint16_t> verify_icrc(const Datagram& datagram, ConstBytes payload);

}  // namespace twinpath::emu
