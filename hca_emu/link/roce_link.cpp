#include "hca_emu/link/roce_link.hpp"

#include <poll.h>

#include "hca_emu/link/bundle.hpp"
#include "hca_emu/link/host_interface.hpp"
#include "hca_emu/link/nat_witness.hpp"
#include "hca_emu/link/roce_sender.hpp"
#include "transport/io/datagram_receiver.hpp"

namespace twinpath::emu {
namespace {

constexpr size_t kDefaultSocketBufferSize = 4 * kMiB;

// The peer is taken to be like us, but with stock sysctls its buffer is 416 KiB. Batches fill that
// with little overhead, so it loses only the end of a full window, and only while it is stalled.
constexpr size_t kMaxReceiveCapacity = 512 * kKiB;

// For a packet that arrives alone, the kernel charges up to 2.5 times its payload.
constexpr size_t kPayloadPercentOfBuffer = 40;

constexpr Duration kCaptureFlushDelay = 200ms;

// How long destruction waits for room in a full socket.
constexpr int kLingerSteps = 10;
constexpr int kLingerStepMs = 10;

ConstBytes take_first(ConstBytes& rest, size_t most) {
    const ConstBytes first = rest.first(std::min(most, rest.size()));
    rest = rest.subspan(first.size());
    return first;
}

class RoceLink final : public Link {
public:
    RoceLink(EventLoop& loop, RoceSocket socket, std::shared_ptr<CaptureFile> capture);
    ~RoceLink() override;

    Result<void> start(EventLoop& loop);

    void set_observer(LinkObserver* observer) override { observer_ = observer; }
    bool try_send(const OutboundPacket& packet) override;

    IpAddress address() const override { return socket_.address(); }
    bool has_carrier() const override { return carrier_->up(); }
    Result<verbs::Mtu> route_mtu(const IpAddress& peer) const override {
        return socket_.route_mtu(peer);
    }
    std::optional<std::string> explain_silence_of(const IpAddress& peer) const override {
        return nat_.explain_silence_of(peer);
    }
    size_t receive_capacity() const override {
        return std::min(burst_capacity_, kMaxReceiveCapacity);
    }
    size_t burst_capacity() const override { return burst_capacity_; }
    uint8_t dscp() const override { return socket_.dscp(); }
    std::vector<verbs::Counter> counters() const override;

private:
    bool flush();
    void on_socket_writable();
    void receive(const ReceivedDatagrams& received);
    void receive_slice(Datagram datagram, ConstBytes payload);
    void receive_one(Datagram& datagram, ConstBytes payload);
    void flush_capture_soon();

    RoceSocket socket_;
    size_t burst_capacity_;
    std::shared_ptr<CaptureFile> capture_;
    LinkObserver* observer_ = nullptr;
    LinkCounters counters_;
    uint64_t batches_received_ = 0;
    uint64_t ids_solved_ = 0;

    bundle::Joiner joiner_;
    NatWitness nat_;
    RoceSender sender_;
    bool refused_ = false;
    Deferred flush_;
    Timer capture_flush_;
    IoOperation wait_for_room_;
    std::unique_ptr<DatagramReceiver> receiver_;
    std::unique_ptr<CarrierWatcher> carrier_;
};

RoceLink::RoceLink(EventLoop& loop, RoceSocket socket, std::shared_ptr<CaptureFile> capture)
    : socket_(std::move(socket)),
      // An empty socket takes one packet of any size.
      burst_capacity_(
          std::max<size_t>(socket_.receive_buffer_size() * kPayloadPercentOfBuffer / 100,
                           to_underlying(verbs::Mtu::b4096))),
      capture_(std::move(capture)),
      nat_(loop, socket_),
      sender_(socket_, counters_, capture_.get()),
      flush_(
          loop, [this] { flush(); }, Deferred::Order::late),
      capture_flush_(loop, [this] { capture_->flush(); }),
      wait_for_room_(loop, [this](int) { on_socket_writable(); }) {}

RoceLink::~RoceLink() {
    pollfd room{.fd = socket_.fd(), .events = POLLOUT};
    for (int step = 0; !sender_.flush() && step < kLingerSteps; ++step) {
        poll(&room, 1, kLingerStepMs);
    }
    if (capture_) {
        capture_->flush();
    }
}

Result<void> RoceLink::start(EventLoop& loop) {
    TWINPATH_ASSIGN(carrier_, CarrierWatcher::create(loop, address(), [this](bool up) {
                        if (observer_ != nullptr) {
                            observer_->on_carrier_change(up);
                        }
                    }));
    sender_.follow(carrier_->interface());

    TWINPATH_ASSIGN(receiver_, DatagramReceiver::create(loop, socket_.fd(),
                                                        [this](const ReceivedDatagrams& received) {
                                                            receive(received);
                                                        }));
    return {};
}

bool RoceLink::try_send(const OutboundPacket& packet) {
    // IPv6 would send from an address that may be another host's.
    if (!carrier_->has_address()) [[unlikely]] {
        ++counters_.send_errors;
        return true;
    }
    if (sender_.try_queue(packet) || (flush() && sender_.try_queue(packet))) {
        flush_.schedule();
        return true;
    }
    ++counters_.send_refusals;
    refused_ = true;
    return false;
}

std::vector<verbs::Counter> RoceLink::counters() const {
    LinkCounters common = counters_;
    common.receive_overruns = socket_.receive_drops();
    std::vector<verbs::Counter> all = common.list();
    all.insert(all.end(), {{"link_batches_sent", sender_.batches_sent()},
                           {"link_batches_received", batches_received_},
                           {"link_bundles_sent", sender_.bundles_sent()},
                           {"link_stray_slices", joiner_.stray_slices()},
                           {"icrc_ids_solved", ids_solved_}});
    return all;
}

// Returns false if packets are left, waiting for room in the socket.
bool RoceLink::flush() {
    if (wait_for_room_.pending()) {
        return false;
    }
    flush_capture_soon();
    if (sender_.flush()) {
        return true;
    }
    wait_for_room_.start(io::Poll{socket_.fd(), POLLOUT});
    return false;
}

void RoceLink::on_socket_writable() {
    if (flush() && std::exchange(refused_, false) && observer_ != nullptr) {
        observer_->on_writable();
    }
}

void RoceLink::receive(const ReceivedDatagrams& received) {
    ++batches_received_;
    if (received.truncated || received.bytes.empty()) {
        ++counters_.length_errors;
        return;
    }
    Datagram datagram{.source = received.source,
                      .destination = {address(), kRoceUdpPort},
                      .traffic_class = received.traffic_class};
    for (ConstBytes rest = received.bytes; !rest.empty();) {
        const ConstBytes payload = take_first(rest, received.segment_size);
        if (bundle::is_slice(payload)) {
            receive_slice(datagram, payload);
        } else {
            receive_one(datagram, payload);
        }
        // The kernel joins only datagrams whose IDs run on.
        ++datagram.ipv4_id;
    }
    flush_capture_soon();
}

void RoceLink::receive_slice(Datagram datagram, ConstBytes payload) {
    const auto whole = joiner_.add(datagram.source.address, payload, datagram.traffic_class);
    if (!whole) {
        return;
    }
    datagram.traffic_class = whole->traffic_class;
    ConstBytes rest = whole->bytes;
    while (std::optional<bundle::Run> run = bundle::take_run(rest)) {
        // Each run was sealed as if it would be sent by itself.
        for (datagram.ipv4_id = 0; !run->bytes.empty(); ++datagram.ipv4_id) {
            receive_one(datagram, take_first(run->bytes, run->packet_size));
        }
    }
    counters_.length_errors += rest.empty() ? 0 : 1;
}

// `datagram` comes with the likely ID, and leaves with the true one.
void RoceLink::receive_one(Datagram& datagram, ConstBytes payload) {
    if (payload.size() < kShortestRocePacket + kIcrcSize ||
        payload.size() > kLongestRocePacket + kIcrcSize) {
        ++counters_.length_errors;
        return;
    }
    const std::optional<uint16_t> id = verify_icrc(datagram, payload);
    datagram.ipv4_id = id.value_or(datagram.ipv4_id);
    if (!id && nat_.take_notice(datagram, payload)) {
        return;
    }
    if (capture_) [[unlikely]] {
        capture_->record(datagram, payload);
    }
    if (!id) {
        ++counters_.icrc_errors;
        nat_.notify_sender(datagram, payload);
        return;
    }
    const bool is_solved = *id >= kMaxSegments && datagram.source.address.is_v4();
    const ConstBytes packet = payload.first(payload.size() - kIcrcSize);
    ++counters_.packets_received;
    counters_.bytes_received += packet.size();
    ids_solved_ += is_solved ? 1 : 0;
    if (observer_ != nullptr) {
        observer_->on_packet(
            {.source = datagram.source.address,
             .bytes = packet,
             .integrity = is_solved ? Integrity::solved : Integrity::exact,
             .met_congestion = (datagram.traffic_class & kEcnCongested) == kEcnCongested});
    }
}

// So that the file can be read while the link is still running.
void RoceLink::flush_capture_soon() {
    if (capture_ && !capture_flush_.armed()) [[unlikely]] {
        capture_flush_.arm_after(kCaptureFlushDelay);
    }
}

}  // namespace

Result<std::unique_ptr<Link>> open_roce_link(EventLoop& loop, const RoceLinkOptions& options) {
    Result<RoceSocket> socket = RoceSocket::open(
        options.address, options.socket_buffer_size.value_or(kDefaultSocketBufferSize),
        options.late_address);
    TWINPATH_TRY(socket);
    TWINPATH_TRY(socket->use_traffic_class(options.dscp));
    auto link = std::make_unique<RoceLink>(loop, *std::move(socket), options.capture);
    TWINPATH_TRY(link->start(loop));
    return link;
}

}  // namespace twinpath::emu
