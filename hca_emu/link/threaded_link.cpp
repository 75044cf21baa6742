#include "hca_emu/link/threaded_link.hpp"

#include "hca_emu/link/packet_pipe.hpp"
#include "transport/io/loop_thread.hpp"

namespace twinpath::emu {
namespace {

// Twice what a port's senders keep in flight.
constexpr size_t kPipeSize = kMiB;
constexpr Duration kWaitForPipe = 100us;

// Moves packets between a link and two pipes. It lives on the link's thread.
class Pump final : LinkObserver, Pinned {
public:
    Pump(EventLoop& loop, std::unique_ptr<Link> link, PacketPipe& outbound, PacketPipe& inbound)
        : link_(std::move(link)),
          to_send_(loop, outbound, std::bind_front(&Pump::send, this)),
          received_(loop, inbound) {
        link_->set_observer(this);
    }

    ~Pump() {
        // The last packets end connections.
        to_send_.poll();
        link_->set_observer(nullptr);
    }

    std::vector<verbs::Counter> counters() const {
        std::vector<verbs::Counter> all = link_->counters();
        all.push_back({"thread_overruns", overruns_});
        return all;
    }

private:
    bool send(const Envelope& envelope, ConstBytes packet) {
        return link_->try_send(envelope.outbound({&packet, 1}));
    }

    void on_packet(const InboundPacket& packet) override {
        if (!received_.try_write(Envelope::of(packet), {&packet.bytes, 1})) {
            ++overruns_;
        }
    }
    void on_writable() override { to_send_.resume(); }
    void on_carrier_change(bool /*up*/) override {}

    std::unique_ptr<Link> link_;
    PacketPipe::Reader to_send_;
    PacketPipe::Writer received_;
    uint64_t overruns_ = 0;
};

// The caller's end of a link that runs on another thread.
class RemoteLink : Pinned {
public:
    explicit RemoteLink(LoopThread& thread) : thread_(thread) {}

    ~RemoteLink() {
        to_send_.reset();
        thread_.call([this](EventLoop&) { pump_.reset(); });
    }

    Result<void> start(EventLoop& loop, size_t longest_packet,
                       const std::function<Result<std::unique_ptr<Link>>(EventLoop&)>& open,
                       PacketPipe::Reader::Handler on_packet) {
        TWINPATH_ASSIGN(outbound_, PacketPipe::create(kPipeSize, longest_packet));
        TWINPATH_ASSIGN(inbound_, PacketPipe::create(kPipeSize, longest_packet));
        to_send_.emplace(loop, *outbound_);
        received_.emplace(loop, *inbound_, std::move(on_packet));
        Result<void> started;
        thread_.call([&](EventLoop& its_loop) {
            Result<std::unique_ptr<Link>> link = open(its_loop);
            if (link) {
                pump_.emplace(its_loop, *std::move(link), *outbound_, *inbound_);
            } else {
                started = link.error();
            }
        });
        return started;
    }

    bool try_send(const OutboundPacket& packet) {
        return to_send_->try_write(Envelope::of(packet), packet.pieces);
    }

    std::vector<verbs::Counter> counters() const {
        std::vector<verbs::Counter> all;
        thread_.call([&](EventLoop&) { all = pump_->counters(); });
        return all;
    }

private:
    LoopThread& thread_;
    std::unique_ptr<PacketPipe> outbound_;
    std::unique_ptr<PacketPipe> inbound_;
    std::optional<PacketPipe::Writer> to_send_;
    std::optional<PacketPipe::Reader> received_;
    std::optional<Pump> pump_;  // only its thread touches it
};

class ThreadedLink final : public Link {
public:
    ThreadedLink(EventLoop& loop, std::unique_ptr<Link> own, size_t longest_packet)
        : loop_(loop), own_(std::move(own)), longest_packet_(longest_packet), retry_(loop, [this] {
              if (observer_ != nullptr) {
                  observer_->on_writable();
              }
          }) {}

    Result<void> add(LoopThread& thread, const ThreadLinkOpener& open) {
        RemoteLink& other = *others_.emplace_back(std::make_unique<RemoteLink>(thread));
        return other.start(
            loop_, longest_packet_,
            [&](EventLoop& its_loop) { return open(its_loop, others_.size()); },
            std::bind_front(&ThreadedLink::deliver, this));
    }

    void set_observer(LinkObserver* observer) override {
        observer_ = observer;
        own_->set_observer(observer);
    }

    bool try_send(const OutboundPacket& packet) override {
        const size_t thread = thread_of(packet.source, others_.size() + 1);
        // The link itself counts and drops one that is too long.
        if (thread == 0 || packet.size() > longest_packet_) {
            return own_->try_send(packet);
        }
        const bool is_taken = others_[thread - 1]->try_send(packet);
        if (!is_taken && !retry_.armed()) {
            retry_.arm_after(kWaitForPipe);
        }
        return is_taken;
    }

    IpAddress address() const override { return own_->address(); }
    bool has_carrier() const override { return own_->has_carrier(); }
    Result<verbs::Mtu> route_mtu(const IpAddress& peer) const override {
        return own_->route_mtu(peer);
    }
    std::optional<std::string> explain_silence_of(const IpAddress& peer) const override {
        return own_->explain_silence_of(peer);
    }
    size_t receive_capacity() const override { return own_->receive_capacity(); }
    uint8_t dscp() const override { return own_->dscp(); }

    std::vector<verbs::Counter> counters() const override {
        std::vector<verbs::Counter> sums = own_->counters();
        for (const auto& other : others_) {
            for (const verbs::Counter& counter : other->counters()) {
                const auto sum = std::ranges::find(sums, counter.name, &verbs::Counter::name);
                if (sum == sums.end()) {
                    sums.push_back(counter);
                } else {
                    sum->value += counter.value;
                }
            }
        }
        return sums;
    }

private:
    bool deliver(const Envelope& envelope, ConstBytes packet) {
        if (observer_ != nullptr) {
            observer_->on_packet(envelope.inbound(packet));
        }
        return true;
    }

    EventLoop& loop_;
    std::unique_ptr<Link> own_;
    size_t longest_packet_;
    LinkObserver* observer_ = nullptr;
    std::vector<std::unique_ptr<RemoteLink>> others_;
    Timer retry_;
};

}  // namespace

Result<std::unique_ptr<Link>> open_threaded_link(
    EventLoop& loop, std::span<const std::unique_ptr<LoopThread>> threads, size_t longest_packet,
    const ThreadLinkOpener& open) {
    Result<std::unique_ptr<Link>> own = open(loop, 0);
    if (!own || threads.empty()) {
        return own;
    }
    auto link = std::make_unique<ThreadedLink>(loop, *std::move(own), longest_packet);
    for (const auto& thread : threads) {
        TWINPATH_TRY(link->add(*thread, open));
    }
    return link;
}

}  // namespace twinpath::emu
