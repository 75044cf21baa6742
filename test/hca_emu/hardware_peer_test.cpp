// A peer that behaves as hardware does: it sends in bursts with no window, goes back only on a NAK
// or after a long timeout, and both sends and expects CNPs.

#include "hca_emu/wire/headers.hpp"
#include "test/hca_emu/scripted_fixture.hpp"

namespace twinpath::test {
namespace {

constexpr uint32_t kBurst = 60;
constexpr size_t kSocketPackets = 20;

struct HardwarePeer : Scripted {
    // The simulated link does not count the first 32 bytes of a packet, and these have 28 of
    // header.
    static constexpr size_t kCharge = kPeerMtu - 4;

    HardwarePeer()
        : Scripted({.link = {.receive_capacity = kSocketPackets * kCharge,
                             .marking_threshold = kSocketPackets / 2 * kCharge}}) {}

    // Packet N writes the Nth MTU of the memory.
    void send_burst(uint32_t first, uint32_t end) {
        for (uint32_t index = first; index < end; ++index) {
            send(write_only, kTheirs + index,
                 rdma_header(memory.region.remote(index * kPeerMtu), kPeerMtu), kPeerMtu);
        }
    }

    void send_cnp() {
        peer.send(host.address, base_header(congestion_notification, 0, false), Buffer(16));
    }

    // Acknowledges all that comes for this long, and returns how many packets did.
    size_t take_writes_for(Duration time, bool is_congested) {
        size_t count = 0;
        for (const Instant end = network.scheduler.now() + time; network.scheduler.now() < end;) {
            if (is_congested) {
                send_cnp();
            }
            const std::vector<Buffer> packets = peer.receive(25us);
            count += packets.size();
            for (const Buffer& packet : packets) {
                if (load<emu::wire::BaseHeader>(packet)->ack_request != 0) {
                    send(acknowledge, load<Be24>(packet, 9)->get(), "1f000000");
                }
            }
        }
        return count;
    }
};

TEST_F(HardwarePeer, ALostNakIsRepeatedThreeTimesEverMoreSlowly) {
    send_empty_write(kTheirs + 1);
    EXPECT_THAT(heard(1ms), ElementsAre("11 100 60"));
    for (const Duration wait : {4ms, 8ms, 16ms}) {
        EXPECT_THAT(heard(wait - 2ms), IsEmpty());
        EXPECT_THAT(heard(2ms), ElementsAre("11 100 60"));
    }
    EXPECT_THAT(heard(10s), IsEmpty());
    EXPECT_EQ(host.counter("sequence_naks_repeated"), 3);
    EXPECT_EQ(side.queue_pair->query().gaps, 1);
}

TEST_F(HardwarePeer, AResendThatLacksItsFirstPacketGetsANakAtOnce) {
    send_burst(1, 4);
    EXPECT_THAT(heard(), ElementsAre("11 100 60"));
    send_burst(1, 4);
    EXPECT_THAT(heard(), ElementsAre("11 100 60"));
    send_burst(0, 4);
    EXPECT_THAT(heard(1s), ElementsAre("11 103 1f"));
}

TEST_F(HardwarePeer, ANakIsNotRepeatedWhileTheBurstThatItInterruptsGoesOn) {
    send_burst(1, 2);
    EXPECT_THAT(heard(), ElementsAre("11 100 60"));
    for (uint32_t index = 2; index < 10; ++index) {
        send_burst(index, index + 1);
        EXPECT_THAT(heard(3ms), IsEmpty());
    }
}

TEST_F(HardwarePeer, OneThatIsFarAwayIsSoonGivenTimeToActOnANak) {
    uint64_t repeats_before_last = 0;
    for (uint32_t gap = 0; gap < 4; ++gap) {
        repeats_before_last = host.counter("sequence_naks_repeated");
        send_burst(2 * gap + 1, 2 * gap + 2);
        heard(50ms);
        send_burst(2 * gap, 2 * gap + 2);
        heard();
    }
    EXPECT_GT(repeats_before_last, 0);
    EXPECT_EQ(host.counter("sequence_naks_repeated"), repeats_before_last);
}

TEST_F(HardwarePeer, PacketsBehindAnRnrNakBringNoOtherNak) {
    send(send_only, kTheirs, {}, 4);
    send_burst(1, 3);
    send_burst(1, 3);
    EXPECT_THAT(heard(1s), ElementsAre("11 100 2c"));
}

// Each burst overruns the socket, and the peer misses every other NAK. It has no timeout.
TEST_F(HardwarePeer, BurstsThatOverrunTheSocketGetThroughByNaksAlone) {
    send_burst(0, kBurst);
    int naks = 0;
    uint32_t next_probe = kBurst;
    for (int round = 0; round < 100; ++round) {
        for (const Buffer& packet : peer.receive(1ms)) {
            const uint32_t index = load<Be24>(packet, 9)->get() - kTheirs;
            if (to_underlying(packet[0]) != acknowledge) {
                continue;
            }
            if (to_underlying(packet[12]) == emu::wire::syndrome::kSequenceError) {
                if (++naks % 2 == 0) {
                    send_burst(index, kBurst);
                }
            } else if (index + 1 < kBurst) {
                send_empty_write(kTheirs + next_probe++);  // later traffic, which shows the gap
            }
        }
    }
    EXPECT_GT(host.counter("link_receive_overruns"), 0);
    EXPECT_GT(host.counter("sequence_naks_repeated"), 0);
    for (uint32_t index = 0; index < kBurst; ++index) {
        ASSERT_TRUE(same_bytes(ConstBytes(memory.bytes).subspan(index * kPeerMtu, kPeerMtu),
                               pattern(kPeerMtu, kTheirs + index)))
            << "packet " << index;
    }
}

TEST_F(HardwarePeer, MarkedPacketsGetOneCnpIn50Microseconds) {
    const Buffer cnp = from_hex("8100ffff 40000011 00000000" + std::string(32, '0'));
    send_burst(0, 10);
    EXPECT_THAT(peer.receive(), testing::Not(testing::Contains(cnp)));

    send_burst(10, 25);
    EXPECT_THAT(peer.receive(30us), ElementsAre(cnp));
    send_burst(25, 40);
    EXPECT_THAT(peer.receive(30us), testing::Not(testing::Contains(cnp)));
    send_burst(40, 55);
    EXPECT_THAT(peer.receive(30us), testing::Contains(cnp).Times(1));
    EXPECT_EQ(host.counter("ecn_marked_packets"), 15);
    EXPECT_EQ(host.counter("cnps_sent"), 2);
}

TEST_F(HardwarePeer, CnpsSlowWritesDownUntilTheyStop) {
    for (int write = 0; write < 32; ++write) {
        side.post({.opcode = Opcode::rdma_write}, {memory.all()});
    }
    const size_t at_first = take_writes_for(5ms, false);
    take_writes_for(10ms, true);
    const size_t when_congested = take_writes_for(5ms, true);
    take_writes_for(60ms, false);
    const size_t at_last = take_writes_for(5ms, false);

    EXPECT_EQ(when_congested, 5 * 4);
    EXPECT_GT(at_first, 50 * when_congested);
    EXPECT_GT(at_last, at_first * 9 / 10);
    EXPECT_EQ(host.counter("retransmitted_packets"), 0);
}

TEST_F(HardwarePeer, CnpsSlowReadResponsesDown) {
    constexpr uint32_t kPackets = 64;
    send_read(kTheirs, kPackets * kPeerMtu);
    EXPECT_EQ(heard().size(), kPackets);
    for (int tick = 0; tick < 4; ++tick) {
        send_cnp();
        heard(1ms);
    }
    send_read(kTheirs + kPackets, kPackets * kPeerMtu);
    const size_t at_once = heard().size();
    EXPECT_EQ(at_once, 16);
    EXPECT_EQ(at_once + heard(10ms).size(), kPackets);
    EXPECT_EQ(host.counter("cnps_received"), 4);
}

}  // namespace
}  // namespace twinpath::test
