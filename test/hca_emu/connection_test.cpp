// Connection management, between emulated HCAs and against messages captured from Linux 6.12.

#include <fmt/core.h>

#include "test/hca_emu/testbed.hpp"
#include "transport/io/text.hpp"

namespace twinpath::test {
namespace {

using emu::FaultDirection;
using emu::FaultKind;
using testing::IsEmpty;
using testing::SizeIs;

struct Connecting : TwoHosts {
    void hold_requests() {
        listener = must(b.context->listen(kPort, [this](std::unique_ptr<ConnectRequest> request) {
            requests.push_back(std::move(request));
        }));
    }
    ConnectRequest& first_request() {
        network.scheduler.run_until([&] { return !requests.empty(); });
        return *requests.at(0);
    }
    void cut(Host& host, FaultDirection direction, Duration duration) {
        host.link->inject({.kind = FaultKind::cut, .direction = direction, .duration = duration});
    }
    // Returns how long it took.
    Duration await_failure(const Side& side) {
        const Instant start = network.scheduler.now();
        if (!network.scheduler.run_until([&] { return side.failure.has_value(); })) {
            throw std::runtime_error("the connection did not fail");
        }
        return network.scheduler.now() - start;
    }

    Side client{a};
    Side server{b};
    std::unique_ptr<Listener> listener;
    std::vector<std::unique_ptr<ConnectRequest>> requests;
};

TEST_F(Connecting, CarriesPrivateDataBothWays) {
    const Buffer question = pattern(kMaxRequestData, 1);
    const Buffer answer = pattern(kMaxAcceptData, 2);
    hold_requests();
    client.start_connecting(b.address,
                            {.connection = {.private_data = question}, .max_mtu = Mtu::b512});
    EXPECT_TRUE(same_bytes(first_request().private_data(), question));
    EXPECT_EQ(first_request().peer(), a.address);
    server.accept(first_request(), {.private_data = answer});
    network.settle();
    EXPECT_EQ(client.peer_data, answer);
    EXPECT_EQ(server.establishments, 1);
    EXPECT_EQ(server.queue_pair->query().mtu, Mtu::b512);
    EXPECT_EQ(server.queue_pair->query().icrc_check, IcrcCheck::exact);
}

TEST_F(Connecting, HappensOnceUnderHeavyLossAndDuplication) {
    a.link->inject({.kind = FaultKind::loss, .probability = 0.3});
    a.link->inject({.kind = FaultKind::duplicate, .probability = 0.3});
    hold_requests();
    for (int round = 0; round < 50; ++round) {
        Side active(a);
        Side passive(b);
        active.start_connecting(b.address, {.timeout = 10s});
        passive.accept(first_request());
        network.scheduler.run_for(20s);
        EXPECT_EQ(active.establishments, 1);
        EXPECT_EQ(passive.establishments, 1);
        EXPECT_THAT(std::exchange(requests, {}), SizeIs(1));
    }
}

TEST_F(Connecting, DataEstablishesAConnectionWhoseRtuWasLost) {
    hold_requests();
    client.start_connecting(b.address);
    server.accept(first_request());
    cut(a, FaultDirection::out, 400us);
    network.settle();
    EXPECT_EQ(server.establishments, 0);
    client.run({.opcode = Opcode::rdma_write});
    EXPECT_EQ(server.establishments, 1);
    EXPECT_EQ(b.counter("cm_retransmissions"), 0);
}

TEST_F(Connecting, TimesOutWhenNobodyAnswers) {
    client.start_connecting(ip("10.0.0.9"), {.timeout = 300ms});
    EXPECT_EQ(await_failure(client), 300ms);
    EXPECT_EQ(client.failure->error.code, Errc::timed_out);
    EXPECT_THAT(client.failure->error.message, testing::HasSubstr("no answer from 10.0.0.9"));
}

TEST_F(Connecting, DoesNotCountTimeInWhichTheProcessWasStalled) {
    hold_requests();
    cut(a, FaultDirection::out, 1ms);
    client.start_connecting(b.address);
    network.scheduler.stall_for(60s);
    server.accept(first_request());
    network.settle();
    EXPECT_EQ(client.establishments, 1);
}

TEST_F(Connecting, WaitsLongerForABusyPeerButNotForEver) {
    hold_requests();
    client.start_connecting(b.address, {.timeout = 100ms});
    EXPECT_EQ(await_failure(client), 10s);
    network.settle();
    ASSERT_THAT(requests, SizeIs(1));
    EXPECT_TRUE(fails_with(requests[0]->accept(*server.queue_pair, {}, server), Errc::invalid_state,
                           "given up"));
}

TEST_F(Connecting, TheAcceptingEndGivesUpOnAPeerThatHasGone) {
    hold_requests();
    client.start_connecting(b.address);
    server.accept(first_request());
    a.link->inject({.kind = FaultKind::cut});
    await_failure(server);
    EXPECT_EQ(server.failure->error.code, Errc::timed_out);
    EXPECT_EQ(server.state(), QpState::error);
}

TEST_F(Connecting, ALostRejectionIsRepeatedWithoutAskingTheConsumerAgain) {
    const Buffer reason = pattern(kMaxRejectData, 1);
    hold_requests();
    client.start_connecting(b.address);
    cut(b, FaultDirection::out, 1ms);
    first_request().reject(reason);
    await_failure(client);
    EXPECT_EQ(client.failure->reject_reason, RejectReason::consumer);
    EXPECT_EQ(client.failure->private_data, reason);
    EXPECT_THAT(requests, SizeIs(1));
}

TEST_F(Connecting, IsRejectedWhereNobodyListens) {
    client.start_connecting(b.address);
    await_failure(client);
    EXPECT_EQ(client.failure->reject_reason, RejectReason::no_listener);
}

TEST_F(Connecting, AnMtuMismatchIsNamed) {
    Host narrow(network, "10.0.0.3", {.link = {.mtu = Mtu::b1024}});
    listener = must(narrow.context->listen(kPort, [](auto) { FAIL(); }));
    client.start_connecting(narrow.address);
    await_failure(client);
    EXPECT_EQ(client.failure->reject_reason, RejectReason::invalid_mtu);
}

TEST_F(Connecting, HeldRequestsAreBounded) {
    hold_requests();
    std::vector<std::unique_ptr<Side>> clients;
    for (int i = 0; i < 257; ++i) {
        clients.emplace_back(std::make_unique<Side>(a))->start_connecting(b.address);
        network.settle();
    }
    await_failure(*clients.back());
    EXPECT_EQ(clients.back()->failure->reject_reason, RejectReason::no_resources);
    EXPECT_THAT(requests, SizeIs(256));
}

TEST_F(Connecting, FailsAtOnceWithoutCarrierOrRoute) {
    const auto connect_to = [&](const IpAddress& peer) {
        return a.context->connect(*client.queue_pair, {.remote = {peer, kPort}}, client);
    };
    EXPECT_TRUE(fails_with(connect_to(ip("fd00::2")), Errc::unreachable));
    a.link->inject({.kind = FaultKind::down, .duration = 1s});
    network.settle();
    EXPECT_TRUE(fails_with(connect_to(b.address), Errc::unreachable, "down"));
    EXPECT_EQ(a.device->query_port().state, PortState::down);
    network.scheduler.run_for(1s);
    EXPECT_THAT(a.event_kinds(),
                testing::ElementsAre(EventKind::port_down, EventKind::port_active));
}

TEST_F(Connecting, APeerWithNoResponderResourcesGetsNoRead) {
    connect(client, server, {.connection = {.responder_resources = 0}});
    EXPECT_TRUE(fails_with(server.queue_pair->post_send({.opcode = Opcode::rdma_read}),
                           Errc::invalid_argument, "initiator depth"));
}

TEST_F(Connecting, AReusedQueuePairNumberEndsTheOldConnection) {
    connect(client, server);
    a.link->inject({.kind = FaultKind::cut, .duration = 5s});
    client.connection.reset();
    network.scheduler.run_for(6s);
    client.queue_pair->move_to_reset();
    must(client.queue_pair->move_to_init({}));
    hold_requests();
    client.start_connecting(b.address);
    await_failure(client);
    EXPECT_EQ(client.failure->reject_reason, RejectReason::stale_connection);
    EXPECT_EQ(server.disconnections, 1);
}

TEST_F(Connecting, ALostDisconnectRequestIsRepeated) {
    connect(client, server);
    server.post_receive();
    cut(a, FaultDirection::out, 50ms);
    client.connection.reset();
    EXPECT_EQ(client.state(), QpState::error);
    EXPECT_EQ(server.next_completion().status, WorkStatus::flushed);
    network.scheduler.run_for(60s);
    EXPECT_EQ(server.disconnections, 1);
    EXPECT_EQ(a.counter("cm_retransmissions"), 2);
}

TEST_F(Connecting, ThePeerIsToldEvenIfTheHcaGoesAtOnce) {
    connect(client, server);
    a.context.reset();
    a.device.reset();
    network.settle();
    EXPECT_EQ(server.disconnections, 1);
    EXPECT_EQ(client.disconnections, 0);
}

TEST_F(Connecting, AHandlerMayDestroyTheWholeHca) {
    b.device.reset();
    listener = must(b.context->listen(kPort, [this](std::unique_ptr<ConnectRequest> request) {
        listener.reset();
        b.context.reset();
        EXPECT_TRUE(
            fails_with(request->accept(*server.queue_pair, {}, server), Errc::invalid_handle));
    }));
    client.start_connecting(b.address);
    await_failure(client);
    EXPECT_EQ(client.failure->reject_reason, RejectReason::consumer);
}

// From ib_srp at 10.0.0.3 to ib_srpt at 10.0.0.2 and back, without the zeros that end them.
const std::string kLinuxRequest =
    "213a7acf 00000000 00000000010615b3 505400fffe770003 00000000 00000000 00001104 00000000"
    "000000a1 234666a7 ffff57f0 ffffffff 00000000000000000000ffff0a4d0003"
    "00000000000000000000ffff0a4d0002 9e58b000 00400088" +
    std::string(88, '0') +
    "0040d528 0000000000000000000000000a4d0003 0000000000000000000000000a4d0002"
    "0000000000000000 00068000 00002044 0000000000000000505400fffe770003"
    "505400fffe770002505400fffe770002 0044";
const std::string kLinuxReplyAfterIds =
    "00000000 00001200 00000000 247f9000 040479e0 505400fffe770002"
    "c0000000 00000080 0000000000000000 00002054 00002044 000680";

constexpr size_t kBodyOffset = 44;

struct LinuxPeer : testing::Test {
    void send(uint16_t attribute, const std::string& body, ScriptedPeer* from = nullptr) {
        Buffer padded = from_hex(body);
        padded.resize(sizeof(Mad::body));
        (from == nullptr ? peer : *from)
            .send(host.address,
                  fmt::format("6400ffff 00000001 80000000 80010000 00000001"
                              "01070203 00000000 00000002cf7a3a21 {:04x}0000 00000000",
                              attribute),
                  padded);
    }

    // The body in hex of the one message that the peer has been sent.
    std::string expect_message(uint16_t attribute) {
        const std::vector<Buffer> packets = peer.receive();
        if (packets.size() != 1) {
            throw std::runtime_error(fmt::format("{} packets came", packets.size()));
        }
        const ConstBytes packet = packets[0];
        EXPECT_EQ(to_hex(packet.first(8)), "6400ffff00000001");
        EXPECT_EQ(to_hex(packet.subspan(12, 12)), "800100000000000101070203");
        EXPECT_EQ(load<Be16>(packet, 36)->get(), attribute);
        return to_hex(packet.subspan(kBodyOffset));
    }

    static std::string field(const std::string& body, size_t offset, size_t size) {
        return body.substr(2 * offset, 2 * size);
    }
    std::string own_queue_pair() const {
        return fmt::format("{:06x}", to_underlying(side.queue_pair->number()));
    }

    Network network;
    Host host{network, "10.77.0.2", {.first_psn = Psn(0xabcdef)}};
    ScriptedPeer peer{network, "10.77.0.3"};
    Side side{host};
    std::unique_ptr<Listener> listener = must(host.context->listen(
        kPort, [this](std::unique_ptr<ConnectRequest> request) { side.accept(*request); }));
};

TEST_F(LinuxPeer, ConnectsToUsAndDisconnects) {
    send(0x10, kLinuxRequest);
    const std::string reply = expect_message(0x13);
    const std::string ids = "213a7acf" + field(reply, 0, 4);
    EXPECT_EQ(field(reply, 4, 4), "213a7acf");
    EXPECT_EQ(field(reply, 12, 3), own_queue_pair());
    EXPECT_EQ(field(reply, 20, 16), "abcdef00000400e0025457500a4d0002");
    send(0x10, kLinuxRequest);
    EXPECT_EQ(expect_message(0x13), reply);

    send(0x14, ids);
    side.post({.opcode = Opcode::rdma_write});
    // The very packet that ib_srpt sends here.
    EXPECT_THAT(peer.receive(),
                testing::ElementsAre(from_hex("0a00ffff0000001180234666" + std::string(32, '0'))));
    EXPECT_EQ(side.establishments, 1);
    EXPECT_EQ(side.queue_pair->query().icrc_check, IcrcCheck::solved);

    ScriptedPeer stranger(network, "10.77.0.4");
    send(0x15, ids + own_queue_pair(), &stranger);
    send(0x15, ids + "000012");
    expect_message(0x16);
    EXPECT_EQ(side.disconnections, 0);
    send(0x15, ids + own_queue_pair());
    EXPECT_EQ(field(expect_message(0x16), 0, 8), field(reply, 0, 8));
    EXPECT_EQ(side.disconnections, 1);

    send(0x10, kLinuxRequest);
    EXPECT_EQ(field(expect_message(0x12), 10, 2), "000a");
}

TEST_F(LinuxPeer, AcceptsUs) {
    side.start_connecting(ip("10.77.0.3"));
    const std::string request = expect_message(0x10);
    const std::string own_id = field(request, 0, 4);
    EXPECT_EQ(field(request, 8, 16), "00000000010615b3025457500a4d0002");
    EXPECT_EQ(field(request, 32, 24),
              own_queue_pair() + "100000001000000090abcdef97ffff57f0ffffffff");
    EXPECT_EQ(field(request, 56, 32),
              "00000000000000000000ffff0a4d000200000000000000000000ffff0a4d0003");
    EXPECT_EQ(field(request, 92, 4), "00400070");
    EXPECT_EQ(field(request, 140, 2), "0040");
    EXPECT_EQ(field(request, 144, 32),
              "0000000000000000000000000a4d00020000000000000000000000000a4d0003");

    const std::string reply = "d4c26df3" + own_id + kLinuxReplyAfterIds;
    for (int copy = 0; copy < 2; ++copy) {
        send(0x13, reply);
        EXPECT_EQ(field(expect_message(0x14), 0, 8), own_id + "d4c26df3");
    }
    EXPECT_EQ(side.establishments, 1);
    EXPECT_EQ(side.peer_data.at(0), std::byte{0xc0});

    for (int i = 0; i < 5; ++i) {
        side.post({.opcode = Opcode::rdma_read});
    }
    const std::vector<Buffer> reads = peer.receive();
    ASSERT_THAT(reads, SizeIs(4));
    EXPECT_EQ(to_hex(ConstBytes(reads[0]).first(12)), "0c00ffff0000001280247f90");

    side.connection.reset();
    EXPECT_EQ(field(expect_message(0x15), 0, 11), own_id + "d4c26df3000012");
}

TEST_F(LinuxPeer, IsToldWhenWeGiveUp) {
    side.start_connecting(ip("10.77.0.3"));
    const std::string own_id = field(expect_message(0x10), 0, 4);
    side.connection.reset();
    EXPECT_EQ(field(expect_message(0x12), 0, 20), own_id + "0000000080100004025457500a4d0002");
    send(0x13, "d4c26df3" + own_id + kLinuxReplyAfterIds);
    EXPECT_EQ(field(expect_message(0x12), 0, 12), own_id + "d4c26df340000006");
}

TEST_F(LinuxPeer, ARequestWithABadFieldIsRejectedWithItsReason) {
    struct Case {
        size_t offset;
        uint8_t value;
        std::string reason;
    };
    for (const Case& bad :
         {Case{43, 0xa3, "0009"}, Case{50, 0x07, "001a"}, Case{50, 0x67, "001a"},
          Case{71, 9, "000c"}, Case{87, 9, "000c"}, Case{140, 1, "0005"}, Case{8, 1, "0008"}}) {
        Buffer request = from_hex(kLinuxRequest);
        request[bad.offset] = std::byte{bad.value};
        send(0x10, to_hex(request));
        EXPECT_EQ(field(expect_message(0x12), 10, 2), bad.reason) << "offset " << bad.offset;
    }
}

TEST_F(LinuxPeer, RandomMessagesDoNotDisturbAConnection) {
    send(0x10, kLinuxRequest);
    send(0x14, "213a7acf" + field(expect_message(0x13), 0, 4));
    for (uint64_t seed = 0; seed < 500; ++seed) {
        send(static_cast<uint16_t>(0x0f + seed % 10), to_hex(pattern(sizeof(Mad::body), seed)));
        peer.receive();
    }
    EXPECT_EQ(side.state(), QpState::ready_to_send);
    EXPECT_GT(host.counter("dropped_cm_messages"), 0);
}

// Makes every packet look as if its IP ID had to be solved for.
struct SolvedIntegrity final : emu::Link, emu::LinkObserver {
    explicit SolvedIntegrity(std::unique_ptr<Link> link) : inner(std::move(link)) {
        inner->set_observer(this);
    }

    void set_observer(LinkObserver* next) override { observer = next; }
    bool try_send(const emu::OutboundPacket& packet) override { return inner->try_send(packet); }
    IpAddress address() const override { return inner->address(); }
    bool has_carrier() const override { return true; }
    Result<Mtu> route_mtu(const IpAddress& peer) const override { return inner->route_mtu(peer); }
    size_t receive_capacity() const override { return inner->receive_capacity(); }
    std::vector<Counter> counters() const override { return {}; }

    void on_packet(const emu::InboundPacket& packet) override {
        observer->on_packet({packet.source, packet.bytes, emu::Integrity::solved});
    }
    void on_writable() override { observer->on_writable(); }
    void on_carrier_change(bool /*up*/) override {}

    std::unique_ptr<Link> inner;
    LinkObserver* observer = nullptr;
};

struct IcrcStrength : TwoHosts {
    IcrcStrength() {
        b.context.reset();
        b.device.reset();
        b.device = emu::create_hca(
            network.scheduler,
            std::make_unique<SolvedIntegrity>(must(network.links.attach(b.address))), {});
        b.context = must(b.device->open_ca({}));
        b.domain = must(b.context->create_protection_domain(nullptr));
    }
};

TEST_F(IcrcStrength, ATwinpathPeerIsHeldToTheExactCheck) {
    Side client(a);
    Side server(b);
    connect(client, server);
    client.post({.opcode = Opcode::rdma_write});
    network.settle();
    EXPECT_THAT(client.poll(), IsEmpty());
    EXPECT_EQ(b.counter("dropped_inexact_icrc"), 1);
}

TEST_F(IcrcStrength, AnotherPeerIsNot) {
    Side server(b);
    ScriptedPeer peer(network, "10.0.0.3");
    must(server.queue_pair->move_to_ready_to_receive({.peer = ip("10.0.0.3")}));
    peer.send(b.address, fmt::format("0a00ffff 00{:06x} 80000000 {:032x}",
                                     to_underlying(server.queue_pair->number()), 0));
    EXPECT_THAT(peer.receive(), SizeIs(1));
}

}  // namespace
}  // namespace twinpath::test
