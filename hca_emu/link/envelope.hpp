#pragma once

#include <optional>

#include "hca_emu/link/link.hpp"

namespace twinpath::emu {

// What is known of a packet besides its bytes, for a link that keeps it for a while.
struct Envelope {
    static Envelope of(const OutboundPacket& packet) {
        return {.peer = packet.destination, .damaged_bit = packet.damaged_bit};
    }

    static Envelope of(const InboundPacket& packet) {
        return {.peer = packet.source,
                .integrity = packet.integrity,
                .met_congestion = packet.met_congestion};
    }

    OutboundPacket outbound(std::span<const ConstBytes> pieces) const {
        return {peer, pieces, damaged_bit};
    }

    InboundPacket inbound(ConstBytes bytes) const {
        return {peer, bytes, integrity, met_congestion};
    }

    IpAddress peer;
    Integrity integrity = Integrity::exact;
    bool met_congestion = false;
    std::optional<size_t> damaged_bit = std::nullopt;
};

}  // namespace twinpath::emu
