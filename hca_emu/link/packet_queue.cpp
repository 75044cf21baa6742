#include "hca_emu/link/packet_queue.hpp"

#include <algorithm>
#include <tuple>

namespace twinpath::emu {
namespace {

bool is_later(const QueuedPacket& first, const QueuedPacket& second) {
    return std::tie(first.due, first.sequence) > std::tie(second.due, second.sequence);
}

}  // namespace

void PacketQueue::push(Instant due, const Envelope& envelope, std::span<const ConstBytes> pieces) {
    std::vector<std::byte> bytes;
    if (!spare_buffers_.empty()) {
        bytes = std::move(spare_buffers_.back());
        spare_buffers_.pop_back();
        bytes.clear();
    }
    for (const ConstBytes piece : pieces) {
        bytes.insert(bytes.end(), piece.begin(), piece.end());
    }
    heap_.push_back({due, next_sequence_++, envelope, std::move(bytes)});
    std::push_heap(heap_.begin(), heap_.end(), is_later);
}

const QueuedPacket& PacketQueue::take() {
    spare_buffers_.push_back(std::move(taken_.bytes));
    std::pop_heap(heap_.begin(), heap_.end(), is_later);
    taken_ = std::move(heap_.back());
    heap_.pop_back();
    return taken_;
}

}  // namespace twinpath::emu
