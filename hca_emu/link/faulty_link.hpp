#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hca_emu/link/link.hpp"
#include "hca_emu/link/link_fault.hpp"
#include "hca_emu/link/packet_queue.hpp"
#include "transport/io/random.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::emu {

// Breaks any link on purpose. The same seed and the same traffic give the same damage.
class FaultyLink final : public Link, private LinkObserver {
public:
    // In each direction. Packets beyond these are dropped.
    static constexpr size_t kMaxHeldPackets = 2048;
    static constexpr size_t kMaxDelayedPackets = 4096;

    FaultyLink(Scheduler& scheduler, std::unique_ptr<Link> inner, uint64_t seed);

    // Replaces a fault of the same kind and direction, and adds to any others.
    void inject(const LinkFault& fault);
    void reseed(uint64_t seed) { random_ = Random(seed); }
    // Ends every fault and releases held packets. Delayed ones still arrive when they are due.
    void clear();
    // Held packets go on their way, whatever faults are in force. A hold stays in force.
    void release_held();
    std::vector<std::string> active_faults() const;

    void set_observer(LinkObserver* observer) override { observer_ = observer; }
    bool try_send(const OutboundPacket& packet) override;

    IpAddress address() const override { return inner_->address(); }
    bool has_carrier() const override { return !forced_down_ && inner_->has_carrier(); }
    Result<verbs::Mtu> route_mtu(const IpAddress& peer) const override;
    std::optional<std::string> explain_silence_of(const IpAddress& peer) const override {
        return inner_->explain_silence_of(peer);
    }
    size_t receive_capacity() const override { return inner_->receive_capacity(); }
    size_t burst_capacity() const override { return inner_->burst_capacity(); }
    uint8_t dscp() const override { return inner_->dscp(); }
    std::vector<verbs::Counter> counters() const override;

private:
    struct ActiveFault {
        LinkFault fault;
        Instant since;
    };

    // What the faults in force add up to.
    struct Effects {
        void add(const LinkFault& fault);

        bool cut = false;
        bool hold = false;
        double loss = 0;
        double reorder = 0;
        double duplicate = 0;
        double corrupt = 0;
        Duration delay{};
        Duration jitter{};
        std::optional<uint64_t> bytes_per_second;
        std::optional<uint64_t> largest_packet;
    };

    // One direction of the link.
    struct Lane {
        bool engaged = false;  // whether packets need a look at all
        Effects effects;
        PacketQueue held;
        PacketQueue delayed;
        Instant busy_until;  // with earlier packets, at the limited bandwidth
        Instant last_due;    // keeps jitter from reordering
    };

    void on_packet(const InboundPacket& packet) override;
    void on_writable() override;
    void on_carrier_change(bool up) override;

    // Returns true if the packet is to go on now. Otherwise it has been dropped or queued.
    bool admit(Lane& lane, Envelope& envelope, std::span<const ConstBytes> pieces);
    bool is_lost(const Effects& effects, size_t size);
    size_t pick_bit_to_damage(size_t size);
    std::optional<Instant> schedule_passage(Lane& lane, size_t size);
    void enqueue(Lane& lane, Instant due, const Envelope& envelope,
                 std::span<const ConstBytes> pieces);
    void release(Lane& lane);
    void deliver(const Envelope& envelope, ConstBytes bytes);

    void apply_faults();
    void pass_on_due_packets();
    void plan_next_passage();
    void report_carrier();

    Scheduler& scheduler_;
    std::unique_ptr<Link> inner_;
    LinkObserver* observer_ = nullptr;
    Random random_;

    std::vector<ActiveFault> faults_;
    Lane in_;
    Lane out_;
    bool forced_down_ = false;
    bool reported_carrier_;
    bool inner_full_ = false;

    uint64_t dropped_ = 0;
    uint64_t corrupted_ = 0;
    uint64_t duplicated_ = 0;
    uint64_t reordered_ = 0;
    uint64_t inbound_icrc_errors_ = 0;

    Timer next_change_;
    Timer next_passage_;
    Deferred carrier_report_;
};

}  // namespace twinpath::emu
