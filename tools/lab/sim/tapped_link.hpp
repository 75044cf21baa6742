#pragma once

#include <functional>

#include "hca_emu/link/link.hpp"

namespace twinpath::sim {

// Stands between an HCA and its link. It does what Link::try_send() does, usually by calling that.
using Tap = std::function<bool(emu::Link& link, const emu::OutboundPacket& packet)>;

class TappedLink final : public emu::Link {
public:
    TappedLink(std::unique_ptr<Link> inner, Tap tap)
        : inner_(std::move(inner)), tap_(std::move(tap)) {}

    void set_observer(emu::LinkObserver* observer) override { inner_->set_observer(observer); }
    bool try_send(const emu::OutboundPacket& packet) override { return tap_(*inner_, packet); }

    IpAddress address() const override { return inner_->address(); }
    bool has_carrier() const override { return inner_->has_carrier(); }
    Result<verbs::Mtu> route_mtu(const IpAddress& peer) const override {
        return inner_->route_mtu(peer);
    }
    size_t receive_capacity() const override { return inner_->receive_capacity(); }
    std::vector<verbs::Counter> counters() const override { return inner_->counters(); }

private:
    std::unique_ptr<Link> inner_;
    Tap tap_;
};

// Copies as much of the packet as fits, and returns the part of `buffer` that holds it.
inline Bytes gather(const emu::OutboundPacket& packet, Bytes buffer) {
    size_t size = 0;
    for (const ConstBytes piece : packet.pieces) {
        size += copy_bytes(piece.first(std::min(piece.size(), buffer.size() - size)),
                           buffer.subspan(size));
    }
    return buffer.first(size);
}

}  // namespace twinpath::sim
