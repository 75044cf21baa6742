#include <sys/stat.h>

#include <numeric>

#include "hca_emu/link/capture_file.hpp"
#include "hca_emu/link/faulty_link.hpp"
#include "hca_emu/link/roce_sender.hpp"
#include "test/hca_emu/link/roce_fixture.hpp"

namespace twinpath::test {
namespace {

using testing::ElementsAre;

struct RoceLinkTest : RoceFixture {
    void send_raw(ConstBytes payload) const {
        const FileDescriptor udp(socket(AF_INET, SOCK_DGRAM, 0));
        const SocketAddress to = Endpoint{b, emu::kRoceUdpPort}.to_socket_address();
        ASSERT_GE(sendto(udp.get(), payload.data(), payload.size(), 0, to.get(), to.length), 0);
    }

    const IpAddress a = loopback_address(1);
    const IpAddress b = loopback_address(2);
    std::unique_ptr<emu::Link> sender = open({a}, at_a);
    std::unique_ptr<emu::Link> receiver = open({b}, at_b);
};

TEST_F(RoceLinkTest, CarriesPacketsOfMixedSizesInOrder) {
    const std::vector<size_t> sizes{4124, 4108, 4108, 4108, 100, 12, 16, 16, 4128, 276};
    send_burst(*sender, b, sizes);
    ASSERT_TRUE(wait_for(at_b, sizes.size()));
    for (uint32_t number = 0; number < sizes.size(); ++number) {
        const Recorder::Arrival& arrival = at_b.arrivals[number];
        EXPECT_EQ(arrival.bytes, numbered_packet(number, sizes[number]));
        EXPECT_EQ(arrival.source, a);
        EXPECT_EQ(arrival.integrity, emu::Integrity::exact);
    }
}

TEST_F(RoceLinkTest, EqualPacketsTravelInBatchesAndStayExact) {
    send_burst(*sender, b, std::vector<size_t>(200, 64));
    ASSERT_TRUE(wait_for(at_b, 200));
    EXPECT_EQ(at_b.numbers(), sequence(0, 200));
    EXPECT_EQ(counter(*sender, "link_batches_sent"), 4U);
    EXPECT_EQ(counter(*receiver, "link_batches_received"), 4U);
    EXPECT_EQ(counter(*receiver, "icrc_ids_solved"), 0U);
}

TEST_F(RoceLinkTest, MoreDatagramsThanReceiveBuffersAllArrive) {
    std::vector<size_t> growing(150);
    std::iota(growing.begin(), growing.end(), 16);
    send_burst(*sender, b, growing);
    ASSERT_TRUE(wait_for(at_b, growing.size()));
    EXPECT_EQ(at_b.numbers(), sequence(0, 150));
}

TEST_F(RoceLinkTest, TheReceiveCapacityArrivesWholeEvenUnbatched) {
    for (const size_t mtu : {1024, 4096}) {
        receiver.reset();
        receiver = open({.address = b, .socket_buffer_size = 104 * kKiB}, at_b);
        at_b.arrivals.clear();
        const size_t count = receiver->receive_capacity() / mtu;
        ASSERT_GT(count, 16U);
        for (uint32_t number = 0; number < count; ++number) {
            send(*sender, b, numbered_packet(number, mtu + 28));
            send(*sender, a, numbered_packet(number, 16));
        }
        ASSERT_TRUE(wait_for(at_b, count));
    }
}

TEST_F(RoceLinkTest, OverrunsAreCounted) {
    receiver.reset();
    receiver = open({.address = b, .socket_buffer_size = 4 * kKiB}, at_b);
    send_burst(*sender, b, std::vector<size_t>(100, 4108));
    EXPECT_TRUE(wait_until([&] { return counter(*receiver, "link_receive_overruns") > 0; }));
}

TEST_F(RoceLinkTest, DestructionSendsWhatIsQueuedAndFreesTheAddress) {
    for (uint32_t round = 0; round < 20; ++round) {
        send(*sender, b, numbered_packet(round, 276));
        sender.reset();
        sender = open({a}, at_a);
        ASSERT_TRUE(wait_for(at_b, round + 1));
    }
}

TEST_F(RoceLinkTest, JunkIsCountedAndDropped) {
    for (const size_t size : {0, 15, 60000, 64}) {
        send_raw(pattern(size, 1));
    }
    send(*sender, b, numbered_packet(7, 16));
    ASSERT_TRUE(wait_until([&] { return counter(*receiver, "link_batches_received") == 5; }));
    EXPECT_EQ(counter(*receiver, "link_length_errors"), 3U);
    // Once in 65536 times, junk is intact with some ID.
    EXPECT_EQ(counter(*receiver, "icrc_errors") + counter(*receiver, "icrc_ids_solved"), 1U);
    EXPECT_THAT(at_b.numbers(), testing::Contains(7));
}

TEST_F(RoceLinkTest, InjectedCorruptionFailsTheReceiversCheck) {
    emu::FaultyLink faulty(*loop, std::move(sender), 1);
    faulty.inject({.kind = emu::FaultKind::corrupt, .probability = 1});
    send_burst(faulty, b, std::vector<size_t>(500, 16));
    EXPECT_TRUE(wait_until([&] { return counter(*receiver, "icrc_errors") == 500; }));
    EXPECT_TRUE(at_b.arrivals.empty());
}

TEST_F(RoceLinkTest, WhereSegmentationIsRefusedPacketsGoSingly) {
    sender.reset();
    const emu::RoceSocket socket = must(emu::RoceSocket::open(a, kMiB));
    const int on = 1;  // the kernel does not segment datagrams that have no checksum
    ASSERT_EQ(setsockopt(socket.fd(), SOL_SOCKET, SO_NO_CHECK, &on, sizeof(on)), 0);
    emu::LinkCounters counters;
    emu::RoceSender singly(socket, counters, nullptr);
    for (const uint32_t number : sequence(0, 8)) {
        const Buffer packet = numbered_packet(number, 1036);
        const ConstBytes piece = packet;
        const auto damage = number == 2 ? std::optional<size_t>(999) : std::nullopt;
        ASSERT_TRUE(singly.try_queue({b, {&piece, 1}, damage}));
        ASSERT_TRUE(number % 4 != 3 || singly.flush());
    }
    ASSERT_TRUE(wait_for(at_b, 7));
    EXPECT_THAT(at_b.numbers(), ElementsAre(0, 1, 3, 4, 5, 6, 7));
    EXPECT_EQ(singly.batches_sent(), 8U);
    EXPECT_EQ(counter(*receiver, "icrc_errors"), 1U);
}

TEST_F(RoceLinkTest, LoopbackHasCarrierAndTheLargestMtu) {
    EXPECT_TRUE(sender->has_carrier());
    EXPECT_EQ(must(sender->route_mtu(a)), verbs::Mtu::b4096);
    EXPECT_EQ(must(sender->route_mtu(b)), verbs::Mtu::b4096);
    EXPECT_TRUE(fails_with(sender->route_mtu(ip("::1")), Errc::unreachable, "IPv4 at both ends"));
}

TEST_F(RoceLinkTest, UnusableAddressesGetPlainMessages) {
    const auto open_at = [&](const IpAddress& address) {
        return emu::open_roce_link(*loop, {address});
    };
    EXPECT_TRUE(fails_with(open_at(a), Errc::in_use, "an address of its own"));
    for (const char* address : {"203.0.113.77", "2001:db8::77", "127.255.255.255"}) {
        EXPECT_TRUE(fails_with(open_at(ip(address)), Errc::not_found, "not an address of this"));
    }
    for (const char* address : {"0.0.0.0", "::"}) {
        EXPECT_TRUE(fails_with(open_at(ip(address)), Errc::invalid_argument, "wildcard"));
    }
    for (const char* address : {"224.0.0.1", "ff02::1"}) {
        EXPECT_TRUE(fails_with(open_at(ip(address)), Errc::invalid_argument, "multicast"));
    }
}

struct CaptureTest : RoceLinkTest {
    ~CaptureTest() override { unlink(path.c_str()); }

    // Three RDMA WRITE packets in one batch, as sent and then as received.
    void capture_a_write() {
        const auto capture = must(emu::CaptureFile::create(path));
        sender.reset();
        receiver.reset();
        sender = open({a, capture}, at_a);
        receiver = open({b, capture}, at_b);
        for (const uint32_t psn : {5, 6, 7}) {
            Buffer packet = from_hex("0700ffff 00000011 00000000" + std::string(512, '0'));
            store(packet, 9, Be24(psn));
            send(*sender, b, packet);
        }
        ASSERT_TRUE(wait_for(at_b, 3));
        sender.reset();
    }

    const std::string path = testing::TempDir() + "twinpath-" + std::to_string(getpid()) + ".pcap";
};

TEST_F(CaptureTest, TheIcrcInTheFileMatchesItsHeaders) {
    capture_a_write();
    const std::string file = output_of("cat " + path).value();
    std::vector<uint16_t> ids;
    for (ConstBytes rest = std::as_bytes(std::span(file)).subspan(24); !rest.empty();) {
        const ConstBytes packet = rest.subspan(16, load<Be32>(rest, 8)->get());
        EXPECT_TRUE(has_valid_icrc(packet));
        ids.push_back(load<Be16>(packet, 4)->get());
        rest = rest.subspan(16 + packet.size());
    }
    EXPECT_THAT(ids, ElementsAre(0, 1, 2, 0, 1, 2));
}

TEST_F(CaptureTest, TsharkDecodesItAsRoce) {
    if (!output_of("command -v tshark")) {
        GTEST_SKIP() << "tshark is not installed";
    }
    capture_a_write();
    const std::string three = "1,7,5\n1,7,6\n1,7,7\n";
    EXPECT_EQ(output_of("tshark -n -r " + path +
                        " -o ip.check_checksum:TRUE -T fields -E separator=, -e ip.checksum.status"
                        " -e infiniband.bth.opcode -e infiniband.bth.psn 2>/dev/null"),
              three + three);
}

TEST_F(CaptureTest, AFullDiskStopsTheCaptureAndNotTheLink) {
    sender.reset();
    sender = open({a, must(emu::CaptureFile::create("/dev/full"))}, at_a);
    send_burst(*sender, b, {16, 16});
    EXPECT_TRUE(wait_for(at_b, 2));
}

TEST_F(CaptureTest, UnusablePathsAreRefused) {
    EXPECT_TRUE(fails_with(emu::CaptureFile::create(path + "/x"), Errc::not_found, "capture"));
    ASSERT_EQ(mkfifo(path.c_str(), S_IRWXU), 0);
    EXPECT_TRUE(fails_with(emu::CaptureFile::create(path), Errc::invalid_argument, "pipe"));
}

}  // namespace
}  // namespace twinpath::test
