#pragma once

#include "hca_emu/hca.hpp"
#include "hca_emu/link/faulty_link.hpp"
#include "hca_emu/link/sim_link.hpp"
#include "test/support/network.hpp"
#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "transport/io/sim_scheduler.hpp"

// Emulated HCAs on a simulated network, and the verbs objects that most tests need on them.
namespace twinpath::test {

using namespace verbs;

constexpr uint16_t kPort = 5555;
constexpr Flags<Access> kAllAccess{Access::local_write, Access::remote_read, Access::remote_write,
                                   Access::remote_atomic};

struct Network {
    explicit Network(uint64_t first_seed = 1) : seed(first_seed), links(scheduler, first_seed) {}

    // Long enough for a few round trips, and too short for a timeout.
    void settle() { scheduler.run_for(500us); }

    uint64_t seed;
    SimScheduler scheduler;
    emu::SimNetwork links;
};

struct HostOptions {
    emu::SimLinkOptions link;
    std::optional<Psn> first_psn;
};

// An HCA with a privileged context and a protection domain.
struct Host : Pinned {
    Host(Network& on, std::string_view address_text, const HostOptions& options = {});

    uint64_t counter(std::string_view name) const { return value_of(device->counters(), name); }
    std::vector<EventKind> event_kinds() const;
    DmaMapping map(Buffer& buffer, DmaDirection direction = DmaDirection::bidirectional);

    Network& network;
    IpAddress address;
    emu::FaultyLink* link = nullptr;
    std::vector<AsyncEvent> events;
    std::shared_ptr<Device> device;
    std::unique_ptr<Context> context;
    std::unique_ptr<ProtectionDomain> domain;
};

// A registered buffer, which starts as pattern(size, seed).
struct Memory {
    Memory(Host& host, size_t size, uint64_t seed);

    LocalSegment all() const { return region.local(0, bytes.size()); }
    bool is_untouched() const { return same_bytes(bytes, original); }

    Buffer original;
    Buffer bytes;
    MemoryRegion region;
};

// A queue pair in the init state, with one CQ, which records what becomes of its connection.
struct Side : ConnectionObserver, Pinned {
    explicit Side(Host& on, QueuePairOptions options = {}, const InitAttributes& init = {});
    virtual ~Side() = default;

    void post(SendRequest request, const std::vector<LocalSegment>& segments = {});
    void post_receive(const std::vector<LocalSegment>& segments = {});
    // Runs the network until there is one.
    Completion next_completion(Duration limit = 600s);
    WorkStatus run(const SendRequest& request, const std::vector<LocalSegment>& segments = {});
    std::vector<Completion> poll();
    QpState state() const { return queue_pair->query().state; }

    void start_connecting(const IpAddress& peer, ConnectOptions options = {});
    void accept(ConnectRequest& request, const ConnectionOptions& options = {});

    void on_established(ConstBytes private_data) override;
    void on_connect_failed(const ConnectFailure& reason) override { failure = reason; }
    void on_disconnected() override { ++disconnections; }

    Host& host;
    std::unique_ptr<CompletionQueue> completions;
    std::unique_ptr<QueuePair> queue_pair;
    std::unique_ptr<Connection> connection;
    int establishments = 0;
    int disconnections = 0;
    Buffer peer_data;
    std::optional<ConnectFailure> failure;
};

void connect(Side& active, Side& passive, const ConnectOptions& options = {});

struct TwoHosts : testing::Test {
    Network network;
    Host a{network, "10.0.0.1"};
    Host b{network, "10.0.0.2"};
};

struct ConnectedPair : TwoHosts {
    ConnectedPair() { connect(client, server); }

    Side client{a};
    Side server{b};
};

// A port with no HCA behind it: the test writes its packets byte by byte.
class ScriptedPeer final : private emu::LinkObserver {
public:
    ScriptedPeer(Network& network, std::string_view address);
    virtual ~ScriptedPeer() = default;

    // `hex` is the headers, and `payload` follows them as it is.
    void send(const IpAddress& destination, std::string_view hex, ConstBytes payload = {});
    // What has come since the last call, once the network has run for `wait`.
    std::vector<Buffer> receive(Duration wait = 500us);

private:
    void on_packet(const emu::InboundPacket& packet) override;
    void on_writable() override {}
    void on_carrier_change(bool /*up*/) override {}

    Network& network_;
    std::unique_ptr<emu::Link> link_;
    std::vector<Buffer> received_;
};

}  // namespace twinpath::test
