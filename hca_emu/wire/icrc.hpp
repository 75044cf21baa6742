#pragma once

#include <optional>

#include "hca_emu/wire/ip_headers.hpp"

// The invariant CRC that ends a RoCEv2 packet. It covers the IP and UDP headers too, less the
// fields that routers change. A `packet` runs from the BTH to the end of the padding.
namespace twinpath::emu {

constexpr size_t kShortestRocePacket = 12;  // a BTH

// Switches mark congestion in this byte of the BTH, so the ICRC leaves it out.
constexpr size_t kIcrcMaskedByte = 4;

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
