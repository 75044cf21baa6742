// The shm link against peers that die or break its rules.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "hca_emu/link/shm_ring.hpp"
#include "hca_emu/link/shm_socket.hpp"
#include "test/hca_emu/link/shm_fixture.hpp"
#include "transport/io/random.hpp"

namespace twinpath::test {
namespace {

namespace shm = emu::shm;

struct ShmPeer : ShmFixture {
    FileDescriptor offer_to_b(const FileDescriptor& file) const {
        FileDescriptor connection = shm::connect_to(b->address());
        EXPECT_TRUE(shm::send_offer(connection, own_address(3), file));
        return connection;
    }

    bool is_refused(const FileDescriptor& connection) {
        while (shm::take_wake_ups(connection)) {
            if (loop->now() > deadline) {
                return false;
            }
            loop->run_for(1ms);
        }
        return true;
    }

    void expect_link_still_works() {
        ASSERT_TRUE(send(*b, a->address(), numbered_packet(1, 64)));
        EXPECT_TRUE(wait_for(at_a, at_a.arrivals.size() + 1));
        ASSERT_TRUE(send(*a, b->address(), numbered_packet(2, 64)));
        EXPECT_TRUE(wait_for(at_b, at_b.arrivals.size() + 1));
    }

    Instant deadline = loop->now() + 60s;
};

FileDescriptor memory_file(size_t size, int seals) {
    FileDescriptor file(memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    EXPECT_EQ(ftruncate(file.get(), static_cast<off_t>(size)), 0);
    EXPECT_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
    return file;
}

// Mostly near a position that is in use, where it matters.
void scribble(const shm::RingMemory& memory, Random& random) {
    shm::RingHeader& header = memory.header();
    const uint64_t near = header.read + random.below(4) * shm::kCacheLine;
    const uint64_t position = random.chance(0.2) ? random.next() : near + random.below(2);
    switch (random.below(5)) {
        case 0:
            header.written = position;
            break;
        case 1:
            header.read = position;
            break;
        case 2:
            (random.chance(0.5) ? header.reader_sleeps : header.writer_sleeps) ^= 1;
            break;
        default:
            const uint64_t word = random.next() >> random.below(64);
            std::memcpy(memory.record_at(near / shm::kCacheLine * shm::kCacheLine), &word,
                        sizeof(word));
    }
}

// Reads every byte, so that a packet that leaves the mapping is a crash.
struct SizeChecker final : emu::LinkObserver {
    void on_packet(const emu::InboundPacket& packet) override {
        ASSERT_GE(packet.bytes.size(), shm::kShortestPacket);
        ASSERT_LE(packet.bytes.size(), shm::kLongestPacket);
        last.assign(packet.bytes.begin(), packet.bytes.end());
        ++packets;
    }
    void on_writable() override {}
    void on_carrier_change(bool /*up*/) override {}

    Buffer last;
    size_t packets = 0;
};

TEST_F(ShmPeer, MemoryThatCouldFaultIsRefused) {
    EXPECT_TRUE(is_refused(offer_to_b(memory_file(shm::kRingFileSize, 0))));
    EXPECT_TRUE(is_refused(offer_to_b(memory_file(4096, F_SEAL_SHRINK))));
    EXPECT_TRUE(
        is_refused(offer_to_b(memory_file(shm::kRingFileSize, F_SEAL_SHRINK | F_SEAL_WRITE))));
    EXPECT_TRUE(is_refused(offer_to_b(FileDescriptor(::open("/dev/zero", O_RDWR | O_CLOEXEC)))));
    const FileDescriptor no_offer = shm::connect_to(b->address());
    shm::wake_peer(no_offer);
    EXPECT_TRUE(is_refused(no_offer));
    EXPECT_EQ(counter(*b, "link_peers_refused"), 5);
    expect_link_still_works();
}

TEST_F(ShmPeer, AReaderCannotTruncateOurRingOrWedgeUsByScribbling) {
    const FileDescriptor listener = must(shm::listen_as(own_address(3)));
    const Buffer packet = numbered_packet(0, shm::kLongestPacket);
    ASSERT_TRUE(send(*b, own_address(3), packet));
    const FileDescriptor connection(accept(listener.get(), nullptr, nullptr));
    const std::optional<shm::RingOffer> offer = shm::receive_offer(connection);
    ASSERT_TRUE(offer);
    EXPECT_NE(ftruncate(offer->file.get(), 0), 0);
    EXPECT_EQ(fallocate(offer->file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                        shm::kRingFileSize),
              0);

    const shm::RingMemory memory = must(shm::RingMemory::map(offer->file));
    Random random(1);
    for (int step = 0; step < 3000; ++step) {
        if (random.chance(0.3)) {
            memory.header().read = memory.header().written.load();
        }
        scribble(memory, random);
        send(*b, own_address(3), packet);
        loop->run_once();
    }
    EXPECT_GT(counter(*b, "link_packets_sent"), 100);
    EXPECT_GT(counter(*b, "link_send_refusals"), 100);
    expect_link_still_works();
}

TEST_F(ShmPeer, AWriterThatScribblesLosesOnlyItsOwnRing) {
    constexpr uint64_t kSeeds = 200;
    SizeChecker checker;
    b->set_observer(&checker);
    const Buffer bytes = pattern(shm::kLongestPacket, 0);
    for (uint64_t seed = 0; seed < kSeeds; ++seed) {
        SCOPED_TRACE(seed);
        Random random(seed);
        const FileDescriptor file = must(shm::RingMemory::create_file());
        const shm::RingMemory memory = must(shm::RingMemory::map(file));
        shm::RingWriter writer(must(shm::RingMemory::map(file)));
        const FileDescriptor connection = offer_to_b(file);
        while (shm::take_wake_ups(connection)) {
            ASSERT_LT(loop->now(), deadline);
            const size_t most = random.chance(0.5) ? 64 : bytes.size() - shm::kShortestPacket;
            const auto packet = ConstBytes(bytes).first(shm::kShortestPacket + random.below(most));
            writer.try_write({.pieces = {&packet, 1}}, packet.size());
            writer.publish();
            if (random.chance(0.1)) {
                scribble(memory, random);
            }
            loop->run_once();
        }
    }
    EXPECT_EQ(counter(*b, "link_rings_corrupted"), kSeeds);
    EXPECT_GT(checker.packets, kSeeds);
    b->set_observer(&at_b);
    expect_link_still_works();
}

TEST_F(ShmPeer, SizesThatChangeWhileTheyAreReadDoNoHarm) {
    SizeChecker checker;
    b->set_observer(&checker);
    const Buffer bytes = pattern(60, 0);
    const ConstBytes packet = bytes;
    const FileDescriptor file = must(shm::RingMemory::create_file());
    const shm::RingMemory memory = must(shm::RingMemory::map(file));
    std::atomic_ref first_word(*reinterpret_cast<shm::RecordWord*>(memory.record_at(0)));
    shm::RingWriter writer(must(shm::RingMemory::map(file)));
    writer.try_write({.pieces = {&packet, 1}}, packet.size());
    writer.publish();
    const std::jthread flipper([&](const std::stop_token& stop) {
        for (uint32_t flips = 0; !stop.stop_requested(); ++flips) {
            first_word.store(flips % 2 == 0 ? 0x7fffffff : 60, std::memory_order_relaxed);
        }
    });
    for (size_t round = 1; round <= 100; ++round) {
        const FileDescriptor connection = offer_to_b(file);
        ASSERT_TRUE(wait_until(
            [&] { return checker.packets + counter(*b, "link_rings_corrupted") == round; }));
    }
    b->set_observer(&at_b);
    expect_link_still_works();
}

TEST_F(ShmPeer, APeerThatIsKilledIsForgotten) {
    FileDescriptor listener = must(shm::listen_as(own_address(3)));
    const pid_t peer = fork();
    ASSERT_GE(peer, 0);
    if (peer == 0) {
        alarm(60);
        pause();
        _exit(0);
    }
    listener.close();
    const Buffer packet = numbered_packet(0, 4096);
    while (send(*b, own_address(3), packet)) {
    }
    kill(peer, SIGKILL);
    waitpid(peer, nullptr, 0);

    const auto successor = open(own_address(3), at_a);
    EXPECT_TRUE(wait_until([&] {
        send(*b, own_address(3), packet);
        return !at_a.arrivals.empty();
    }));
}

TEST_F(ShmPeer, AnotherUserIsRefused) {
    if (geteuid() != 0) {
        GTEST_SKIP() << "acting as another user needs root";
    }
    constexpr uid_t kNobody = 65534;
    const FileDescriptor ours = shm::connect_to(b->address());
    SocketAddress name;
    ASSERT_EQ(getpeername(ours.get(), name.get(), &name.length), 0);

    const FileDescriptor theirs(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    ASSERT_EQ(seteuid(kNobody), 0);
    const int connected = connect(theirs.get(), name.get(), name.length);
    ASSERT_EQ(seteuid(0), 0);
    ASSERT_EQ(connected, 0);
    ASSERT_TRUE(shm::send_offer(theirs, own_address(3), must(shm::RingMemory::create_file())));
    EXPECT_TRUE(is_refused(theirs));

    // Nor do we send to another user who has taken one of our names.
    const FileDescriptor impostor = must(shm::listen_as(own_address(3)));
    ASSERT_EQ(seteuid(kNobody), 0);
    const int listening = listen(impostor.get(), 1);
    ASSERT_EQ(seteuid(0), 0);
    ASSERT_EQ(listening, 0);
    send(*b, own_address(3), numbered_packet(0, 64));
    EXPECT_EQ(counter(*b, "link_packets_sent"), 0);
}

}  // namespace
}  // namespace twinpath::test
