#include "hca_emu/link/sim_link.hpp"

#include <map>

#include "hca_emu/link/link_counters.hpp"
#include "hca_emu/link/packet_queue.hpp"
#include "transport/io/random.hpp"

namespace twinpath::emu {
namespace {

// BTH, RETH and immediate data: the most that comes before a payload.
constexpr size_t kLongestHeaders = 32;

size_t least_payload(size_t packet_size) {
    return packet_size - std::min(packet_size, kLongestHeaders);
}

}  // namespace

struct SimNetwork::Switch {
    Scheduler& scheduler;
    Random random;
    std::map<IpAddress, SimLink*> links;
};

class SimNetwork::SimLink final : public Link {
public:
    SimLink(std::shared_ptr<Switch> network, IpAddress address, SimLinkOptions options)
        : switch_(std::move(network)),
          address_(address),
          options_(options),
          arrival_(switch_->scheduler, [this] { deliver(); }),
          burst_end_(switch_->scheduler, [this] { end_burst(); }, Deferred::Order::late) {
        switch_->links.emplace(address_, this);
    }

    ~SimLink() override { switch_->links.erase(address_); }

    void set_observer(LinkObserver* observer) override { observer_ = observer; }
    bool try_send(const OutboundPacket& packet) override;

    IpAddress address() const override { return address_; }
    bool has_carrier() const override { return true; }
    Result<verbs::Mtu> route_mtu(const IpAddress& peer) const override;
    size_t receive_capacity() const override { return options_.receive_capacity; }
    std::vector<verbs::Counter> counters() const override { return counters_.list(); }

private:
    bool fits_mtu(size_t size) const { return least_payload(size) <= to_underlying(options_.mtu); }
    void begin_burst();
    void end_burst();
    void accept(Instant due, const IpAddress& source, const OutboundPacket& packet);
    void deliver();

    std::shared_ptr<Switch> switch_;
    IpAddress address_;
    SimLinkOptions options_;
    LinkObserver* observer_ = nullptr;
    LinkCounters counters_;

    PacketQueue inbound_;
    Timer arrival_;

    size_t burst_packets_ = 0;
    Instant burst_due_;
    bool refused_ = false;
    Deferred burst_end_;
};

bool SimNetwork::SimLink::try_send(const OutboundPacket& packet) {
    if (burst_packets_ == options_.send_queue_packets) {
        ++counters_.send_refusals;
        refused_ = true;
        return false;
    }
    if (burst_packets_++ == 0) {
        begin_burst();
    }
    const size_t size = packet.size();
    ++counters_.packets_sent;
    counters_.bytes_sent += size;
    if (!fits_mtu(size)) {
        ++counters_.send_errors;
        return true;
    }
    const auto receiver = switch_->links.find(packet.destination);
    if (receiver != switch_->links.end()) {
        receiver->second->accept(burst_due_, address_, packet);
    }
    return true;
}

Result<verbs::Mtu> SimNetwork::SimLink::route_mtu(const IpAddress& peer) const {
    if (peer.is_v4() != address_.is_v4()) {
        return Error{Errc::unreachable, "no route from " + address_.to_string() + " to " +
                                            peer.to_string() +
                                            "; use IPv4 at both ends, or IPv6 at both"};
    }
    return options_.mtu;
}

void SimNetwork::SimLink::begin_burst() {
    const Duration jitter(switch_->random.below(options_.jitter.count() + 1));
    burst_due_ = std::max(burst_due_, switch_->scheduler.now() + options_.latency + jitter);
    burst_end_.schedule();
}

void SimNetwork::SimLink::end_burst() {
    burst_packets_ = 0;
    if (std::exchange(refused_, false) && observer_ != nullptr) {
        observer_->on_writable();
    }
}

void SimNetwork::SimLink::accept(Instant due, const IpAddress& source,
                                 const OutboundPacket& packet) {
    inbound_.push(due, {.peer = source, .damaged_bit = packet.damaged_bit}, packet.pieces);
    arrival_.arm_by(due);
}

void SimNetwork::SimLink::deliver() {
    const Instant now = switch_->scheduler.now();
    size_t room = options_.receive_capacity;
    // Counted, because a link with no latency may answer itself for ever.
    for (size_t left = inbound_.size(); left > 0 && inbound_.has_due(now); --left) {
        const QueuedPacket& packet = inbound_.take();
        const size_t size = packet.bytes.size();
        if (!fits_mtu(size)) {
            ++counters_.length_errors;
            continue;
        }
        if (least_payload(size) > room) {
            ++counters_.receive_overruns;
            continue;
        }
        room -= least_payload(size);
        if (packet.envelope.damaged_bit) {
            ++counters_.icrc_errors;
            continue;
        }
        ++counters_.packets_received;
        counters_.bytes_received += size;
        if (observer_ != nullptr) {
            observer_->on_packet(
                {.source = packet.envelope.peer,
                 .bytes = packet.bytes,
                 .met_congestion = options_.receive_capacity - room > options_.marking_threshold});
        }
    }
    if (!inbound_.empty()) {
        arrival_.arm_at(inbound_.front().due);
    }
}

SimNetwork::SimNetwork(Scheduler& scheduler, uint64_t seed)
    : switch_(std::make_shared<Switch>(Switch{scheduler, Random(seed), {}})) {}

Result<std::unique_ptr<Link>> SimNetwork::attach(IpAddress address, SimLinkOptions options) {
    assert(options.send_queue_packets > 0);
    if (switch_->links.contains(address)) {
        return Error{Errc::in_use,
                     address.to_string() + " is in use; give each HCA an address of its own"};
    }
    return std::make_unique<SimLink>(switch_, address, options);
}

}  // namespace twinpath::emu
