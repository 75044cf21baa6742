#pragma once

#include <array>
#include <initializer_list>

#include "transport/io/address.hpp"
#include "transport/io/bytes.hpp"

namespace twinpath::emu {

// The IP and UDP headers around a RoCEv2 packet. A socket hides them, so they are rebuilt for the
// ICRC, for captures, and for the receiver of a datagram. A `packet_size` leaves out the ICRC.

constexpr uint16_t kRoceUdpPort = 4791;
constexpr size_t kIcrcSize = 4;

// The lowest two bits of the traffic class.
constexpr uint8_t kEcnCapable = 0b10;
constexpr uint8_t kEcnCongested = 0b11;

// What varies in them. IPv4 is taken to have DF set.
struct Datagram {
    Endpoint source;
    Endpoint destination;
    uint16_t ipv4_id = 0;
    uint8_t traffic_class = 0;  // only a capture needs it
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

// Only the last part may have an odd length. Never 0, which to UDP means no checksum.
uint16_t internet_checksum(std::initializer_list<ConstBytes> parts);

}  // namespace twinpath::emu
