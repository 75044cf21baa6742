#pragma once

#include <vector>

#include "hca_emu/link/envelope.hpp"
#include "transport/io/time.hpp"

namespace twinpath::emu {

struct QueuedPacket {
    Instant due;
    uint64_t sequence = 0;
    Envelope envelope;
    std::vector<std::byte> bytes;
};

// Copies of packets that are on their way, earliest first, and in order of arrival when they are
// due together. Buffers are reused, so it allocates only while it grows.
class PacketQueue {
public:
    void push(Instant due, const Envelope& envelope, std::span<const ConstBytes> pieces);

    bool empty() const { return heap_.empty(); }
    size_t size() const { return heap_.size(); }
    bool has_due(Instant now) const { return !empty() && front().due <= now; }
    const QueuedPacket& front() const { return heap_.front(); }

    // The packet stays valid until the next take(), even across a push().
    const QueuedPacket& take();

private:
    std::vector<QueuedPacket> heap_;
    std::vector<std::vector<std::byte>> spare_buffers_;
    QueuedPacket taken_;
    uint64_t next_sequence_ = 0;
};

}  // namespace twinpath::emu
