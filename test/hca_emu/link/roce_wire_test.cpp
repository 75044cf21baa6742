// The roce link on a veth pair in a private network namespace. The test plays the far end through
// a packet socket, so it sees and makes the very bytes that cross the wire.

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sched.h>

#include "hca_emu/link/capture_file.hpp"
#include "test/hca_emu/link/roce_fixture.hpp"

namespace twinpath::test {
namespace {

using testing::ElementsAre;

// With gso_max_segs at 1, the kernel segments before the wire, as it does for a plain NIC.
constexpr std::string_view kSetUpWire = R"(
    ip link set lo up &&
    ip link add near address 02:00:00:00:00:02 type veth peer name far &&
    ip link set near gso_max_segs 1 mtu 1500 up && ip link set far up &&
    ip address add 192.0.2.2/24 dev near && ip address add 2001:db8::2/64 dev near nodad &&
    ip neighbour add 192.0.2.1 lladdr 02:00:00:00:00:01 dev near &&
    ip neighbour add 2001:db8::1 lladdr 02:00:00:00:00:01 dev near)";

struct RoceWireTest : RoceFixture {
    void SetUp() override {
        if (unshare(CLONE_NEWNET) != 0) {
            GTEST_SKIP() << "a private network namespace needs root";
        }
        if (!output_of(std::string(kSetUpWire))) {
            GTEST_SKIP() << "this needs iproute2, and a kernel with veth and IPv6";
        }
        far_end = FileDescriptor(socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, 0));
        const sockaddr_ll name = far_end_name(ETH_P_ALL);
        ASSERT_EQ(bind(far_end.get(), reinterpret_cast<const sockaddr*>(&name), sizeof(name)), 0);
        const int size = 4 * kMiB;
        setsockopt(far_end.get(), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size));
    }

    void TearDown() override { setns(home_namespace.get(), CLONE_NEWNET); }

    static sockaddr_ll far_end_name(uint16_t protocol) {
        return {.sll_family = AF_PACKET,
                .sll_protocol = htons(protocol),
                .sll_ifindex = static_cast<int>(if_nametoindex("far")),
                .sll_halen = ETH_ALEN,
                .sll_addr = {2, 0, 0, 0, 0, 2}};
    }

    std::unique_ptr<emu::Link> open_near(const emu::RoceLinkOptions& options) {
        auto link = open(options, at_a);
        EXPECT_TRUE(wait_until([&] { return link->has_carrier(); }));
        at_a.carrier_changes.clear();
        return link;
    }

    // Waits until this many UDP packets have crossed the wire.
    bool sniff(size_t count) {
        Buffer packet(64 * kKiB);
        for (int step = 0; step < 20000 && sniffed.size() < count; ++step) {
            loop->run_for(1ms);
            ssize_t size = 0;
            while ((size = recv(far_end.get(), packet.data(), packet.size(), 0)) > 0) {
                const size_t protocol = packet[0] >> 4 == std::byte{4} ? 9 : 6;
                if (packet[protocol] == std::byte{IPPROTO_UDP}) {
                    sniffed.emplace_back(packet.begin(), packet.begin() + size);
                }
            }
        }
        return sniffed.size() == count;
    }

    std::vector<uint32_t> sniffed_numbers() const {
        std::vector<uint32_t> numbers;
        numbers.reserve(sniffed.size());
        for (const Buffer& packet : sniffed) {
            numbers.push_back(load<Be32>(packet, 28)->get());
        }
        return numbers;
    }

    void inject(uint16_t protocol, const Buffer& packet) const {
        const sockaddr_ll to = far_end_name(protocol);
        ASSERT_GT(sendto(far_end.get(), packet.data(), packet.size(), 0,
                         reinterpret_cast<const sockaddr*>(&to), sizeof(to)),
                  0);
    }

    const IpAddress near_v4 = ip("192.0.2.2");
    const IpAddress far_v4 = ip("192.0.2.1");
    const IpAddress near_v6 = ip("2001:db8::2");
    const IpAddress far_v6 = ip("2001:db8::1");
    FileDescriptor home_namespace{::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC)};
    FileDescriptor far_end;
    std::vector<Buffer> sniffed;
};

TEST_F(RoceWireTest, EverySegmentHasTheIcrcOfItsRealHeaders) {
    std::vector<size_t> sizes(70, 1036);
    sizes.insert(sizes.end(), 70, 16);
    const auto v4 = open_near({near_v4});
    const auto v6 = open_near({near_v6});
    send_burst(*v4, far_v4, sizes);
    send_burst(*v6, far_v6, sizes);
    ASSERT_TRUE(sniff(2 * sizes.size()));
    for (const Buffer& packet : sniffed) {
        ASSERT_TRUE(has_valid_icrc(packet));
    }
    EXPECT_EQ(counter(*v4, "link_batches_sent"), 4U);
    EXPECT_EQ(counter(*v6, "link_batches_sent"), 4U);
}

TEST_F(RoceWireTest, AcceptsForeignIdsAndPortsWithNoUdpChecksum) {
    const auto v4 = open_near({near_v4});
    const auto v6 = open_near({near_v6});
    const std::string udp = "c000 12b7 0028 0000";
    const std::string packet = "0a00ffff 00000011 80000001" + std::string(32, '0');
    inject(ETH_P_IP,
           from_hex("4500 003c 1234 4000 4011 a479 c0000201 c0000202" + udp + packet + "954663d5"));
    ASSERT_TRUE(wait_for(at_a, 1));
    inject(ETH_P_IPV6, from_hex("60000000 0028 1140 20010db8000000000000000000000001"
                                "20010db8000000000000000000000002" +
                                udp + packet + "3b37f82f"));
    ASSERT_TRUE(wait_for(at_a, 2));
    EXPECT_EQ(at_a.arrivals[0].bytes, from_hex(packet));
    EXPECT_EQ(at_a.arrivals[0].integrity, emu::Integrity::solved);
    EXPECT_EQ(at_a.arrivals[1].source, far_v6);
    EXPECT_EQ(at_a.arrivals[1].integrity, emu::Integrity::exact);
}

TEST_F(RoceWireTest, EverySegmentHasTheDscpAndIsEcnCapable) {
    const auto v4 = open_near({.address = near_v4, .dscp = 26});
    const auto v6 = open_near({.address = near_v6, .dscp = 26});
    send_burst(*v4, far_v4, {64, 64});
    send_burst(*v6, far_v6, {64, 64});
    ASSERT_TRUE(sniff(4));
    for (const Buffer& packet : sniffed) {
        const uint16_t start = load<Be16>(packet)->get();
        EXPECT_EQ(start, start >> 12 == 4 ? 0x456a : 0x66a0 | (start & 0xf));
        EXPECT_TRUE(has_valid_icrc(packet));
    }
    EXPECT_THAT(
        emu::open_roce_link(*loop, {.address = ip("127.0.0.1"), .dscp = 64}).error().message,
        testing::HasSubstr("give 0 to 63"));
}

// The packets of the test of foreign IDs, which a switch may mark without a new ICRC.
TEST_F(RoceWireTest, OnlyTheMarkOfCongestionIsReported) {
    const auto v4 = open_near({near_v4});
    const auto v6 = open_near({near_v6});
    const std::string rest =
        "c000 12b7 0028 0000 0a00ffff 00000011 80000001" + std::string(32, '0');
    for (const unsigned traffic_class : {0x68, 0x69, 0x6a, 0x6b}) {
        at_a.arrivals.clear();
        inject(ETH_P_IP, from_hex(fmt::format(
                             "45{:02x} 003c 1234 4000 4011 {:04x} c0000201 c0000202 {} 954663d5",
                             traffic_class, 0xa479 - traffic_class, rest)));
        inject(ETH_P_IPV6, from_hex(fmt::format(
                               "6{:02x}00000 0028 1140 20010db8{:024x} 20010db8{:024x} {} 3b37f82f",
                               traffic_class, 1, 2, rest)));
        ASSERT_TRUE(wait_for(at_a, 2));
        for (const Recorder::Arrival& arrival : at_a.arrivals) {
            EXPECT_EQ(arrival.met_congestion, traffic_class == 0x6b) << arrival.source.to_string();
        }
    }
}

TEST_F(RoceWireTest, Ipv6LinksTalkOnGlobalAndLinkLocalAddresses) {
    for (const std::string prefix : {"fd00::", "fe80::"}) {
        for (const char* host : {"a", "b"}) {
            ASSERT_TRUE(output_of("ip address add " + prefix + host + "/64 dev near nodad"));
        }
        const auto sender = open_near({ip(prefix + "a")});
        const auto receiver = open({ip(prefix + "b")}, at_b);
        at_b.arrivals.clear();
        EXPECT_TRUE(sender->route_mtu(receiver->address()));
        send_burst(*sender, receiver->address(), {1036, 1036, 16});
        ASSERT_TRUE(wait_for(at_b, 3)) << prefix;
        EXPECT_EQ(at_b.numbers(), sequence(0, 3));
    }
}

TEST_F(RoceWireTest, SendErrorsDisturbNoOtherPacket) {
    const auto link = open_near({near_v4});
    send(*link, far_v4, numbered_packet(0, 16));
    send(*link, ip("198.51.100.1"), numbered_packet(90, 16));
    send(*link, far_v6, numbered_packet(91, 16));
    send(*link, far_v4, numbered_packet(92, 4108));
    send(*link, far_v4, numbered_packet(93, 4108));
    send(*link, far_v4, numbered_packet(1, 16));
    ASSERT_TRUE(sniff(2));
    EXPECT_EQ(sniffed_numbers(), sequence(0, 2));
    EXPECT_TRUE(has_valid_icrc(sniffed[1]));
    EXPECT_EQ(counter(*link, "link_send_errors"), 4U);

    send_burst(*link, far_v4, {64, 64, 64});
    ASSERT_TRUE(sniff(5));
    EXPECT_EQ(counter(*link, "link_batches_sent"), 3U);
}

TEST_F(RoceWireTest, AFullSocketBufferLosesAndReordersNothing) {
    if (!output_of("tc qdisc add dev near root tbf rate 20mbit burst 4k limit 10m")) {
        GTEST_SKIP() << "the kernel has no tbf queueing discipline";
    }
    const auto link = open_near({.address = near_v4, .socket_buffer_size = 8 * kKiB});
    for (const uint32_t number : sequence(0, 500)) {
        const Buffer packet = numbered_packet(number, number % 7 == 0 ? 16 : 1036);
        while (!send(*link, far_v4, packet)) {
            const int calls = at_a.writable_calls;
            ASSERT_TRUE(wait_until([&] { return at_a.writable_calls > calls; }));
        }
    }
    ASSERT_TRUE(sniff(500));
    EXPECT_EQ(sniffed_numbers(), sequence(0, 500));
    EXPECT_GT(counter(*link, "link_send_refusals"), 0U);
}

TEST_F(RoceWireTest, TheMtuFollowsTheInterfaceAndTheRoute) {
    const auto link = open_near({near_v4});
    EXPECT_EQ(must(link->route_mtu(near_v4)), verbs::Mtu::b1024);
    EXPECT_EQ(must(open_near({near_v6})->route_mtu(far_v6)), verbs::Mtu::b1024);
    ASSERT_TRUE(
        output_of("ip link set near mtu 9000 && ip route add 192.0.2.7 dev near mtu 700 &&"
                  "ip route add 192.0.2.8 dev near mtu 300"));
    EXPECT_EQ(must(link->route_mtu(far_v4)), verbs::Mtu::b4096);
    EXPECT_EQ(must(link->route_mtu(ip("192.0.2.7"))), verbs::Mtu::b512);
    EXPECT_TRUE(fails_with(link->route_mtu(ip("192.0.2.8")), Errc::unsupported, "too small"));
    EXPECT_TRUE(fails_with(link->route_mtu(ip("198.51.100.1")), Errc::unreachable, "no route"));
}

TEST_F(RoceWireTest, CarrierFollowsTheInterfaceItsPeerAndTheAddress) {
    const auto link = open_near({near_v4});
    bool up = true;
    for (const char* change :
         {"link set near down", "link set near up", "link set far down", "link set far up",
          "address del 192.0.2.2/24 dev near", "address add 192.0.2.2/24 dev near"}) {
        ASSERT_TRUE(output_of(std::string("ip ") + change));
        up = !up;
        ASSERT_TRUE(wait_until([&] { return link->has_carrier() == up; })) << change;
    }
    EXPECT_THAT(at_a.carrier_changes, ElementsAre(false, true, false, true, false, true));
}

TEST_F(RoceWireTest, TsharkAcceptsAnIpv6Capture) {
    if (!output_of("command -v tshark")) {
        GTEST_SKIP() << "tshark is not installed";
    }
    const std::string path = testing::TempDir() + "twinpath-" + std::to_string(getpid()) + ".pcap";
    send(*open_near({near_v6, must(emu::CaptureFile::create(path))}), far_v6,
         from_hex("1100ffff 00000011 00000009 1f000001"));
    EXPECT_EQ(output_of("tshark -n -r " + path +
                        " -o udp.check_checksum:TRUE -T fields -E separator=, -e ipv6.dst"
                        " -e udp.checksum.status -e infiniband.bth.psn 2>/dev/null"),
              "2001:db8::1,1,9\n");
    unlink(path.c_str());
}

}  // namespace
}  // namespace twinpath::test
