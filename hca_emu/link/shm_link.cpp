#include "hca_emu/link/shm_link.hpp"

#include <list>

#include "hca_emu/link/capture_file.hpp"
#include "hca_emu/link/link_counters.hpp"
#include "hca_emu/link/shm_ring.hpp"
#include "hca_emu/link/shm_socket.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::emu {
namespace {

constexpr verbs::Mtu kShmMtu = verbs::Mtu::b32768;
constexpr size_t kMaxShmPeers = 256;

// A full ring refuses packets and loses none. So the window, which counts even the shortest
// packet as a whole MTU, need not fit in it.
constexpr size_t kShmWindow = 256 * size_t{to_underlying(kShmMtu)};

// Positions are shared this often within a pass, so that both ends copy at the same time.
constexpr size_t kPublishStep = 4 * kKiB;
constexpr size_t kReleaseStep = 128 * kKiB;

// Packets up to this size are copied out before they are delivered. That covers management
// datagrams, the only payload that an HCA parses.
constexpr size_t kLongestPrivatePacket = 512;

// A refusal stops the whole port. After this long, a peer that does not read loses its packets
// instead, so that the other peers get theirs.
constexpr Duration kLongestRefusal = 5ms;
constexpr Duration kAcceptPause = 100ms;
constexpr Duration kShmCaptureDelay = 200ms;

class ShmLink final : public Link, private Poller {
public:
    ShmLink(EventLoop& loop, ShmLinkOptions options, FileDescriptor listener);
    ~ShmLink() override { publish_all(); }

    void set_observer(LinkObserver* observer) override { observer_ = observer; }
    bool try_send(const OutboundPacket& packet) override;

    IpAddress address() const override { return options_.address; }
    bool has_carrier() const override { return true; }
    Result<verbs::Mtu> route_mtu(const IpAddress& /*peer*/) const override { return kShmMtu; }
    size_t receive_capacity() const override { return kShmWindow; }
    std::vector<verbs::Counter> counters() const override;

private:
    struct Outlet {
        IpAddress peer;
        FileDescriptor connection;
        shm::RingWriter ring;
        bool is_stalled = false;
        std::optional<ReadableWatcher> watcher;
    };

    struct Inlet {
        FileDescriptor connection;
        IpAddress peer;
        std::optional<shm::RingReader> ring;  // once it has been offered
        std::optional<ReadableWatcher> watcher;
    };

    Outlet* outlet_to(const IpAddress& peer);
    Outlet* open_outlet(const IpAddress& peer);
    void on_outlet_readable(Outlet& outlet);
    bool refuse_or_drop(Outlet& outlet);
    void publish(Outlet& outlet);
    void publish_all();
    void on_long_refusal();
    void end_refusal();

    void watch_listener();
    void accept_peer();
    void on_inlet_readable(Inlet& inlet);
    bool take_offer(Inlet& inlet);
    void receive_from(Inlet& inlet);
    void release(Inlet& inlet);
    void deliver(const IpAddress& source, const shm::RingReader::Record& record);
    void capture(const IpAddress& from, const IpAddress& to, std::span<const ConstBytes> pieces);

    bool has_work() const override;
    void poll() override;
    void set_sleeping(bool sleeping) override;

    EventLoop& loop_;
    ShmLinkOptions options_;
    LinkObserver* observer_ = nullptr;
    LinkCounters counters_;
    uint64_t wake_ups_sent_ = 0;
    uint64_t peers_refused_ = 0;
    uint64_t rings_corrupted_ = 0;

    std::list<Outlet> outlets_;
    std::list<Inlet> inlets_;
    Outlet* refusing_ = nullptr;
    Timer refusal_limit_;
    Deferred publish_;
    Timer capture_flush_;
    FileDescriptor listener_;
    std::optional<ReadableWatcher> listener_watcher_;
    Timer accept_pause_;
};

ShmLink::ShmLink(EventLoop& loop, ShmLinkOptions options, FileDescriptor listener)
    : loop_(loop),
      options_(std::move(options)),
      refusal_limit_(loop, [this] { on_long_refusal(); }),
      publish_(
          loop, [this] { publish_all(); }, Deferred::Order::late),
      capture_flush_(loop, [this] { options_.capture->flush(); }),
      listener_(std::move(listener)),
      accept_pause_(loop, [this] { watch_listener(); }) {
    watch_listener();
    SystemLoop::of(loop).add_poller(*this);
}

std::vector<verbs::Counter> ShmLink::counters() const {
    std::vector<verbs::Counter> all = counters_.list();
    all.insert(all.end(), {{"link_wake_ups_sent", wake_ups_sent_},
                           {"link_peers_refused", peers_refused_},
                           {"link_rings_corrupted", rings_corrupted_}});
    return all;
}

bool ShmLink::try_send(const OutboundPacket& packet) {
    const size_t size = packet.size();
    const bool fits = size >= shm::kShortestPacket && size <= shm::kLongestPacket;
    Outlet* outlet = fits ? outlet_to(packet.destination) : nullptr;
    if (outlet == nullptr) {
        ++counters_.send_errors;
        return true;
    }
    if (!outlet->ring.try_write(packet, size)) {
        return refuse_or_drop(*outlet);
    }
    outlet->is_stalled = false;
    ++counters_.packets_sent;
    counters_.bytes_sent += size;
    if (outlet->ring.unpublished() >= kPublishStep) {
        publish(*outlet);
    } else {
        publish_.schedule();
    }
    if (options_.capture) [[unlikely]] {
        capture(address(), packet.destination, packet.pieces);
    }
    return true;
}

ShmLink::Outlet* ShmLink::outlet_to(const IpAddress& peer) {
    const auto found = std::ranges::find(outlets_, peer, &Outlet::peer);
    return found != outlets_.end() ? &*found : open_outlet(peer);
}

ShmLink::Outlet* ShmLink::open_outlet(const IpAddress& peer) {
    FileDescriptor connection = shm::connect_to(peer);
    if (!connection || outlets_.size() == kMaxShmPeers) {
        return nullptr;
    }
    const Result<FileDescriptor> file = shm::RingMemory::create_file();
    if (!file) {
        return nullptr;
    }
    Result<shm::RingMemory> memory = shm::RingMemory::map(*file);
    if (!memory || !shm::send_offer(connection, address(), *file)) {
        return nullptr;
    }
    Outlet& outlet =
        outlets_.emplace_back(peer, std::move(connection), shm::RingWriter(*std::move(memory)));
    outlet.watcher.emplace(loop_, outlet.connection.get(),
                           [this, &outlet] { on_outlet_readable(outlet); });
    return &outlet;
}

// If the peer has gone, the next packet looks for whoever has its address then.
void ShmLink::on_outlet_readable(Outlet& outlet) {
    if (shm::take_wake_ups(outlet.connection)) {
        return;
    }
    const bool was_refusing = refusing_ == &outlet;
    outlets_.remove_if([&](const Outlet& other) { return &other == &outlet; });
    if (was_refusing) {
        end_refusal();
    }
}

bool ShmLink::refuse_or_drop(Outlet& outlet) {
    if (outlet.is_stalled) {
        ++counters_.send_errors;
        return true;
    }
    ++counters_.send_refusals;
    publish_.schedule();
    if (refusing_ == nullptr) {
        refusing_ = &outlet;
        refusal_limit_.arm_after(kLongestRefusal);
    }
    return false;
}

void ShmLink::publish(Outlet& outlet) {
    if (outlet.ring.publish()) {
        ++wake_ups_sent_;
        shm::wake_peer(outlet.connection);
    }
}

void ShmLink::publish_all() {
    for (Outlet& outlet : outlets_) {
        if (outlet.ring.unpublished() > 0) {
            publish(outlet);
        }
    }
}

void ShmLink::on_long_refusal() {
    // With one peer, nobody else is waiting.
    refusing_->is_stalled = outlets_.size() > 1 || inlets_.size() > 1;
    end_refusal();
}

void ShmLink::end_refusal() {
    refusing_ = nullptr;
    refusal_limit_.cancel();
    if (observer_ != nullptr) {
        observer_->on_writable();
    }
}

void ShmLink::watch_listener() {
    listener_watcher_.emplace(loop_, listener_.get(), [this] { accept_peer(); });
}

void ShmLink::accept_peer() {
    FileDescriptor connection(
        accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!connection) {
        // Out of descriptors, the listener would stay readable.
        accept_pause_.arm_after(kAcceptPause);
        listener_watcher_.reset();
        return;
    }
    if (!shm::is_same_user(connection) || inlets_.size() == kMaxShmPeers) {
        ++peers_refused_;
        return;
    }
    Inlet& inlet = inlets_.emplace_back(std::move(connection));
    inlet.watcher.emplace(loop_, inlet.connection.get(),
                          [this, &inlet] { on_inlet_readable(inlet); });
}

void ShmLink::on_inlet_readable(Inlet& inlet) {
    if (inlet.ring ? shm::take_wake_ups(inlet.connection) : take_offer(inlet)) {
        return;
    }
    if (inlet.ring) {
        receive_from(inlet);  // its last words, such as a disconnect request
    }
    inlets_.remove_if([&](const Inlet& other) { return &other == &inlet; });
}

bool ShmLink::take_offer(Inlet& inlet) {
    if (const std::optional<shm::RingOffer> offer = shm::receive_offer(inlet.connection)) {
        if (Result<shm::RingMemory> memory = shm::RingMemory::map(offer->file)) {
            inlet.peer = offer->source;
            inlet.ring.emplace(*std::move(memory));
            return true;
        }
    }
    ++peers_refused_;
    return false;
}

// Takes at most one ring's worth, however fast the peer writes.
void ShmLink::receive_from(Inlet& inlet) {
    shm::RingReader& ring = *inlet.ring;
    ring.catch_up();
    while (const std::optional<shm::RingReader::Record> record = ring.next()) {
        deliver(inlet.peer, *record);
        if (ring.unreleased() >= kReleaseStep) {
            release(inlet);
        }
    }
    rings_corrupted_ += ring.is_corrupt() ? 1 : 0;
}

void ShmLink::release(Inlet& inlet) {
    if (inlet.ring->release()) {
        ++wake_ups_sent_;
        shm::wake_peer(inlet.connection);
    }
}

void ShmLink::deliver(const IpAddress& source, const shm::RingReader::Record& record) {
    // Injected damage is caught, as an ICRC would catch it.
    if (record.is_damaged) {
        ++counters_.icrc_errors;
        return;
    }
    ConstBytes packet = record.packet;
    std::array<std::byte, kLongestPrivatePacket> copy;
    if (packet.size() <= copy.size()) {
        packet = std::span(copy).first(copy_bytes(packet, copy));
    }
    ++counters_.packets_received;
    counters_.bytes_received += packet.size();
    if (options_.capture) [[unlikely]] {
        capture(source, address(), {&packet, 1});
    }
    if (observer_ != nullptr) {
        observer_->on_packet({source, packet, Integrity::unchecked});
    }
}

// As RoCEv2, so that packet analysers can read it.
void ShmLink::capture(const IpAddress& from, const IpAddress& to,
                      std::span<const ConstBytes> pieces) {
    std::vector<std::byte> payload;
    for (const ConstBytes piece : pieces) {
        payload.insert(payload.end(), piece.begin(), piece.end());
    }
    const Datagram datagram{{from, kRoceUdpPort}, {to, kRoceUdpPort}};
    const uint32_t icrc = compute_icrc(datagram, payload);
    payload.resize(payload.size() + kIcrcSize);
    store_icrc(payload, icrc);
    options_.capture->record(datagram, payload);
    if (!capture_flush_.armed()) {
        capture_flush_.arm_after(kShmCaptureDelay);
    }
}

bool ShmLink::has_work() const {
    const auto has_news = [](const Inlet& inlet) { return inlet.ring && inlet.ring->has_news(); };
    return std::ranges::any_of(inlets_, has_news) ||
           (refusing_ != nullptr && refusing_->ring.has_drained());
}

void ShmLink::poll() {
    for (Inlet& inlet : inlets_) {
        if (inlet.ring) {
            receive_from(inlet);
        }
    }
    // An honest peer notices, and offers a new ring.
    inlets_.remove_if([](const Inlet& inlet) { return inlet.ring && inlet.ring->is_corrupt(); });
    if (refusing_ != nullptr && refusing_->ring.has_drained()) {
        end_refusal();
    }
}

void ShmLink::set_sleeping(bool sleeping) {
    for (Inlet& inlet : inlets_) {
        if (inlet.ring) {
            inlet.ring->set_sleeping(sleeping);
        }
    }
    if (refusing_ != nullptr) {
        refusing_->ring.set_sleeping(sleeping);
    }
}

}  // namespace

std::string shm_link_name(const IpAddress& address) {
    return "twinpath-shm/" + std::to_string(geteuid()) + "/" + address.to_string();
}

Result<std::unique_ptr<Link>> open_shm_link(EventLoop& loop, const ShmLinkOptions& options) {
    if (options.address.is_unspecified()) {
        return Error{Errc::invalid_argument,
                     options.address.to_string() +
                         " is the wildcard address; an HCA needs one of its own, like 127.0.0.11"};
    }
    Result<FileDescriptor> listener = shm::listen_as(options.address);
    TWINPATH_TRY(listener);
    return std::make_unique<ShmLink>(loop, options, *std::move(listener));
}

}  // namespace twinpath::emu
