#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transport/io/address.hpp"
#include "transport/io/pinned.hpp"
#include "transport/verbs/device.hpp"

namespace twinpath::emu {

// A packet runs from the BTH to the end of the padding. The link adds and strips all around it.
struct OutboundPacket {
    IpAddress destination;
    std::span<const ConstBytes> pieces;
    // For fault injection: a bit of the packet to flip once its ICRC has been computed.
    std::optional<size_t> damaged_bit = std::nullopt;
    bool may_bundle = false;  // the peer takes bundles

    size_t size() const {
        size_t total = 0;
        for (const ConstBytes piece : pieces) {
            total += piece.size();
        }
        return total;
    }
};

// A UDP socket hides the IPv4 ID that the ICRC covers, so the strength of the check varies.
enum class Integrity {
    exact,      // intact with an ID that Twinpath's links send, or no ID is involved
    solved,     // intact with some other ID, which leaves 16 bits of check
    unchecked,  // it came through memory, with no ICRC
};

struct InboundPacket {
    IpAddress source;
    ConstBytes bytes;  // valid only during the call
    Integrity integrity = Integrity::exact;
    bool met_congestion = false;  // by its ECN field
};

// Called from the scheduler, never from inside try_send(). Must not destroy the link.
class LinkObserver {
public:
    virtual void on_packet(const InboundPacket& packet) = 0;
    // There is room again after try_send() refused a packet.
    virtual void on_writable() = 0;
    virtual void on_carrier_change(bool up) = 0;
    // For fault injection: the HCA is to fail its connected queue pairs.
    virtual void on_queue_pair_fault() {}

protected:
    ~LinkObserver() = default;
};

// The wire of one HCA port. It may lose, repeat and reorder packets.
class Link : Pinned {
public:
    virtual ~Link() = default;

    virtual void set_observer(LinkObserver* observer) = 0;

    // Copies the packet, so that no buffer is referred to afterwards. Packets sent in one pass of
    // the loop leave together. Returns false, having done nothing, if there is no room.
    virtual bool try_send(const OutboundPacket& packet) = 0;

    virtual IpAddress address() const = 0;
    virtual bool has_carrier() const = 0;

    // The largest RoCE MTU that fits the route to `peer`, or for address() its own interface.
    // Fails if there is no route. Not for the I/O path.
    virtual Result<verbs::Mtu> route_mtu(const IpAddress& peer) const = 0;

    // A cause and a next step, if the link knows why nothing comes back from `peer`.
    virtual std::optional<std::string> explain_silence_of(const IpAddress& /*peer*/) const {
        return std::nullopt;
    }

    // How many payload bytes can arrive at once without loss. There is no flow control, so
    // senders keep what is in flight below this, and take their peer to be alike.
    virtual size_t receive_capacity() const = 0;
    // The same for this end alone, which may take more than a peer can be assumed to.
    virtual size_t burst_capacity() const { return receive_capacity(); }

    // Of the packets that it sends.
    virtual uint8_t dscp() const { return 0; }

    virtual std::vector<verbs::Counter> counters() const = 0;
};

}  // namespace twinpath::emu
