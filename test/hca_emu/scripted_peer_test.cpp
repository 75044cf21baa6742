// The rules of a reliable connection, packet by packet.

#include "test/hca_emu/scripted_fixture.hpp"
#include "transport/io/text.hpp"

namespace twinpath::test {
namespace {

TEST_F(Scripted, AnEmptyWriteNeedsNoKeyAndIsAcknowledgedAsLinuxDoes) {
    send_empty_write(kTheirs);
    EXPECT_THAT(peer.receive(), ElementsAre(from_hex("1100ffff 00000011 00000100 1f000001")));
}

TEST_F(Scripted, AWriteGoesOutWithItsHeadersAndPadding) {
    side.post({.opcode = Opcode::rdma_write_with_immediate,
               .flags = WorkFlag::solicited,
               .remote = {0x1122334455667788, RKey{0xabcd}},
               .immediate = 0xdeadbeef},
              {memory.region.local(0, 1)});
    const std::string payload = to_hex(ConstBytes(memory.bytes).first(1));
    EXPECT_THAT(peer.receive(),
                ElementsAre(from_hex("0bb0ffff 00000011 80000500 1122334455667788 0000abcd 00000001"
                                     "deadbeef" +
                                     payload + "000000")));
}

TEST_F(Scripted, AcknowledgesOnlyWhenAskedAndOnceABatch) {
    peer.send(host.address, base_header(write_only, kTheirs, false) + rdma_header({}, 0));
    EXPECT_THAT(heard(), IsEmpty());
    send_empty_write(kTheirs + 1);
    send_empty_write(kTheirs + 2);
    EXPECT_THAT(heard(), ElementsAre("11 102 1f"));
}

TEST_F(Scripted, OneAcknowledgementServesTheWritesOfAShortWhile) {
    const std::string header = rdma_header(memory.region.remote(), 4);
    for (uint32_t index = 0; index < 3; ++index) {
        send(write_only, kTheirs + index, header, 4);
        EXPECT_THAT(heard(50us), IsEmpty());
    }
    EXPECT_THAT(heard(), ElementsAre("11 102 1f"));
}

TEST_F(Scripted, AProbeOrALongRunIsAcknowledgedAtOnce) {
    send_empty_write(kTheirs);
    EXPECT_THAT(heard(150us), ElementsAre("11 100 1f"));
    for (uint32_t index = 1; index <= 24; ++index) {
        send(write_only, kTheirs + index, rdma_header(memory.region.remote(), 4), 4);
    }
    EXPECT_THAT(heard(150us), ElementsAre("11 118 1f"));
}

TEST_F(Scripted, WhatWasCarriedOutIsAcknowledgedBeforeTheQueuePairStops) {
    send(write_only, kTheirs, rdma_header(memory.region.remote(), 4), 4);
    EXPECT_THAT(heard(100us), IsEmpty());
    side.queue_pair->move_to_reset();
    EXPECT_THAT(heard(), ElementsAre("11 100 1f"));
}

TEST_F(Scripted, AnAcknowledgementNeverOvertakesReadResponses) {
    send_read(kTheirs, 2 * kPeerMtu + 4);
    send_empty_write(kTheirs + 3);
    EXPECT_THAT(heard(), ElementsAre("0d 100", "0e 101", "0f 102", "11 103 1f"));
}

TEST_F(Scripted, AGapGetsOneNakUntilItIsFilled) {
    send_empty_write(kTheirs + 1);
    EXPECT_THAT(heard(), ElementsAre("11 100 60"));
    send_empty_write(kTheirs + 2);
    EXPECT_THAT(heard(), IsEmpty());
    send_empty_write(kTheirs);
    EXPECT_THAT(heard(), ElementsAre("11 100 1f"));
}

TEST_F(Scripted, ASendWithNoReceiveGetsAnRnrNak) {
    send(send_only, kTheirs, {}, 4);
    send(send_only, kTheirs + 1, {}, 4);
    EXPECT_THAT(heard(), ElementsAre("11 100 2c"));
    side.post_receive({memory.all()});
    send(send_only, kTheirs, {}, 4);
    EXPECT_EQ(side.next_completion().length, 4);
}

TEST_F(Scripted, ADuplicateWriteIsAcknowledgedButNotRepeated) {
    send_empty_write(kTheirs);
    send_empty_write(kTheirs + 1);
    heard();
    send(write_only, kTheirs, rdma_header(memory.region.remote(), 8), 8);
    EXPECT_THAT(heard(), ElementsAre("11 101 1f"));
    EXPECT_TRUE(memory.is_untouched());
}

TEST_F(Scripted, ADuplicateAtomicGetsItsFirstResult) {
    const uint64_t before = 0x0102030405060708;
    std::memcpy(memory.bytes.data(), &before, sizeof(before));
    const RemoteAddress target = memory.region.remote();
    for (int copy = 0; copy < 2; ++copy) {
        send(fetch_add, kTheirs,
             fmt::format("{:016x}{:08x}{:016x}{:016x}", target.address, to_underlying(target.key),
                         5, 0));
        EXPECT_THAT(peer.receive(),
                    ElementsAre(from_hex("1200ffff 00000011 00000100 1f000001 0102030405060708")));
    }
    uint64_t after = 0;
    std::memcpy(&after, memory.bytes.data(), sizeof(after));
    EXPECT_EQ(after, before + 5);
}

TEST_F(Scripted, ADuplicateReadIsAnsweredAgainUntilItsKeyIsRevoked) {
    send_read(kTheirs, 2 * kPeerMtu);
    heard();
    send(read_request, kTheirs + 1, rdma_header(memory.region.remote(kPeerMtu), kPeerMtu));
    EXPECT_THAT(heard(), ElementsAre("10 101"));
    memory.region.reset();
    send_read(kTheirs, 2 * kPeerMtu);
    EXPECT_THAT(heard(), IsEmpty());
    EXPECT_EQ(side.state(), QpState::ready_to_send);
    EXPECT_EQ(host.counter("dropped_stale_duplicates"), 1);
}

TEST_F(Scripted, LongReadsSlowDownWhenTheyAreRepeated) {
    send_read(kTheirs, kMiB);
    const size_t at_first = heard().size();
    heard(100ms);
    send_read(kTheirs, kMiB);
    const size_t after_loss = heard().size();
    EXPECT_LE(after_loss, at_first / 2);
    EXPECT_EQ(after_loss + heard(1s).size(), kMiB / kPeerMtu);
}

TEST_F(Scripted, ARegionRevokedInTheMiddleOfAReadIsNotReadAgain) {
    send_read(kTheirs, kMiB);
    const size_t sent = heard().size();
    memory.region.reset();
    EXPECT_THAT(heard(10ms), ElementsAre(fmt::format("11 {:x} 62", kTheirs + sent)));
}

TEST_F(Scripted, ARegionRevokedInTheMiddleOfAWriteIsNotWrittenAgain) {
    send(write_first, kTheirs, rdma_header(memory.region.remote(), 2 * kPeerMtu), kPeerMtu);
    heard();
    memory.original = memory.bytes;
    memory.region.reset();
    send(write_last, kTheirs + 1, {}, kPeerMtu);
    expect_refusal("11 101 62", EventKind::qp_access_error);
}

TEST_F(Scripted, AWrongKeyRangeOrRightGetsAnAccessError) {
    const RemoteAddress good = memory.region.remote();
    const MemoryRegion read_only_region =
        must(host.domain->register_memory(memory.bytes, Access::remote_read));
    const auto other_domain = must(host.context->create_protection_domain(nullptr));
    const MemoryRegion foreign = must(other_domain->register_memory(memory.bytes, kAllAccess));
    for (const RemoteAddress bad :
         {RemoteAddress{good.address, RKey{~to_underlying(good.key)}},
          RemoteAddress{good.address - 1, good.key}, RemoteAddress{UINT64_MAX - 3, good.key},
          memory.region.remote(kMiB - kPeerMtu), read_only_region.remote(), foreign.remote()}) {
        send(write_first, kTheirs, rdma_header(bad, kPeerMtu + 4), kPeerMtu);
        expect_refusal("11 100 62", EventKind::qp_access_error);
    }
    send_read(kTheirs, kMiB + 1);
    expect_refusal("11 100 62", EventKind::qp_access_error);

    start({.remote_access = Access::remote_write});
    send_read(kTheirs, 4);
    expect_refusal("11 100 62", EventKind::qp_access_error);
}

TEST_F(Scripted, AWrongLengthOrOrderIsAnInvalidRequest) {
    const auto expect_invalid = [&](WireOpcode opcode, const std::string& headers, size_t size) {
        SCOPED_TRACE(testing::Message() << "opcode " << int{opcode} << ", " << size << " bytes");
        send(opcode, kTheirs, headers, size);
        expect_refusal("11 100 61", EventKind::qp_request_error);
    };
    const RemoteAddress target = memory.region.remote();
    expect_invalid(write_only, rdma_header(target, 8), 4);
    expect_invalid(write_only, rdma_header(target, 4), 8);
    expect_invalid(write_only, rdma_header(target, kPeerMtu + 4), kPeerMtu + 4);
    expect_invalid(write_first, rdma_header(target, 2 * kPeerMtu), kPeerMtu - 4);
    expect_invalid(write_first, rdma_header(target, kPeerMtu), kPeerMtu);
    expect_invalid(write_last, {}, 4);
    expect_invalid(send_middle, {}, kPeerMtu);
    expect_invalid(read_request, rdma_header(target, UINT32_MAX), 0);
    expect_invalid(fetch_add, rdma_header(memory.region.remote(4), 0) + std::string(24, '0'), 0);

    side.post_receive({memory.region.local(0, 4)});
    send(send_only, kTheirs, {}, 8);
    EXPECT_EQ(side.next_completion().status, WorkStatus::local_length_error);
    expect_refusal("11 100 61", EventKind::qp_request_error);
}

TEST_F(Scripted, MoreReadsThanAgreedAreAnInvalidRequest) {
    for (uint32_t read = 0; read < 5; ++read) {
        send_read(kTheirs + read, 4);
    }
    EXPECT_THAT(heard(), ElementsAre("10 100", "10 101", "10 102", "10 103", "11 104 61"));
}

TEST_F(Scripted, AResumedReadMayBeAnsweredWithoutAFirstPacket) {
    const RemoteAddress source{0x1000, RKey{7}};
    side.post({.opcode = Opcode::rdma_read, .remote = source},
              {memory.region.local(0, 3 * kPeerMtu)});
    EXPECT_THAT(heard(), ElementsAre("0c 500"));
    send(read_first, kOurs, "1f000001", kPeerMtu);
    send(read_last, kOurs + 2, "1f000001", kPeerMtu);
    EXPECT_THAT(peer.receive(),
                ElementsAre(from_hex("0c00ffff 00000011 80000501" +
                                     rdma_header({0x1100, RKey{7}}, 2 * kPeerMtu))));
    send(read_middle, kOurs + 1, {}, kPeerMtu);
    send(read_last, kOurs + 2, "1f000001", kPeerMtu);
    EXPECT_EQ(side.next_completion(1ms).status, WorkStatus::success);
    for (uint32_t index = 0; index < 3; ++index) {
        EXPECT_TRUE(same_bytes(ConstBytes(memory.bytes).subspan(index * kPeerMtu, kPeerMtu),
                               pattern(kPeerMtu, kOurs + index)));
    }
}

TEST_F(Scripted, ALongReadIsAskedForInChunksWithinTheInitiatorDepth) {
    side.post({.opcode = Opcode::rdma_read}, {memory.all()});
    EXPECT_THAT(heard(), ElementsAre("0c 500", "0c 540"));
}

TEST_F(Scripted, AnAcknowledgementPastAReadAsksForTheReadAgain) {
    side.post({.opcode = Opcode::rdma_read}, {memory.region.local(0, 4)});
    side.post({.opcode = Opcode::rdma_write});
    heard();
    send(acknowledge, kOurs + 1, "1f000002");
    EXPECT_THAT(heard(), ElementsAre("0c 500", "0a 501"));
    EXPECT_THAT(side.poll(), IsEmpty());
}

TEST_F(Scripted, AFenceWaitsForEarlierReads) {
    side.post({.opcode = Opcode::rdma_read}, {memory.region.local(0, 4)});
    side.post({.opcode = Opcode::rdma_write, .flags = WorkFlag::fence});
    EXPECT_THAT(heard(), ElementsAre("0c 500"));
    send(read_only, kOurs, "1f000001", 4);
    EXPECT_THAT(heard(), ElementsAre("0a 501"));
}

TEST_F(Scripted, ASequenceNakResumesInTheMiddleOfAMessage) {
    side.post({}, {memory.region.local(0, 3 * kPeerMtu)});
    EXPECT_THAT(heard(), ElementsAre("00 500", "01 501", "02 502"));
    send(acknowledge, kOurs + 1, "60000000");
    EXPECT_THAT(heard(), ElementsAre("01 501", "02 502"));
}

TEST_F(Scripted, AFatalNakFailsItsRequestAndFlushesTheRest) {
    for (const auto& [header, status] : {std::pair{"61000000", WorkStatus::remote_invalid_request},
                                         {"62000000", WorkStatus::remote_access_error},
                                         {"63000000", WorkStatus::remote_operation_error}}) {
        for (int i = 0; i < 3; ++i) {
            side.post({.opcode = Opcode::rdma_write});
        }
        heard();
        send(acknowledge, kOurs + 1, header);
        EXPECT_EQ(side.next_completion().status, WorkStatus::success);
        EXPECT_EQ(side.next_completion().status, status);
        EXPECT_EQ(side.next_completion().status, WorkStatus::flushed);
        start();
    }
}

TEST_F(Scripted, AnRnrNakIsWaitedOutAsOftenAsAgreed) {
    start({}, 1);
    side.post({});
    heard();
    send(acknowledge, kOurs, "20000000");
    EXPECT_THAT(heard(655ms), IsEmpty());
    EXPECT_THAT(heard(1ms), ElementsAre("04 500"));
    send(acknowledge, kOurs, "20000000");
    EXPECT_EQ(side.next_completion().status, WorkStatus::rnr_retries_exceeded);
}

TEST_F(Scripted, AReadResponseOfTheWrongSizeTouchesNothing) {
    side.post({.opcode = Opcode::rdma_read}, {memory.region.local(0, 4)});
    heard();
    send(read_only, kOurs, "1f000001", 8);
    EXPECT_EQ(side.next_completion().status, WorkStatus::bad_response);
    EXPECT_TRUE(memory.is_untouched());
}

TEST_F(Scripted, MalformedAndStrayPacketsAreCountedAndDropped) {
    const std::string to_us = fmt::format("00{:06x}", to_underlying(side.queue_pair->number()));
    const std::vector<std::pair<std::string, std::string>> cases{
        {"0400ffff", "dropped_bad_length"},
        {"0400ffff" + to_us + "80000100 00", "dropped_bad_length"},
        {"0430ffff" + to_us + "80000100", "dropped_bad_length"},
        {"0a00ffff" + to_us + "80000100 00000000", "dropped_bad_length"},
        {"1100ffff" + to_us + "00000500 1f000000 00000000", "dropped_bad_length"},
        {"0401ffff" + to_us + "80000100", "dropped_bad_version"},
        {"04008001" + to_us + "80000100", "dropped_bad_partition"},
        {"8000ffff" + to_us + "80000100", "dropped_bad_opcode"},
        {"8100ffff" + to_us + "00000000", "dropped_bad_length"},
        {"6400ffff" + to_us + "80000100 00000000 00000011", "dropped_bad_opcode"},
        {"0400ffff 00000001 80000100", "dropped_bad_opcode"},
        {"0400ffff 00000000 80000100", "dropped_unknown_qp"},
        {"1100ffff" + to_us + "00000500 1f000000", "dropped_stray_responses"},
        {"6400ffff 00000001 00000000 12345678 00000001", "dropped_bad_queue_key"},
        {"6400ffff 00000001 00000000 80010000 00000001 00000000", "dropped_bad_length"},
    };
    for (const auto& [packet, counter] : cases) {
        const uint64_t before = host.counter(counter);
        peer.send(host.address, packet);
        EXPECT_THAT(heard(), IsEmpty()) << packet;
        EXPECT_EQ(host.counter(counter), before + 1) << packet;
    }
    ScriptedPeer stranger(network, "10.0.0.3");
    stranger.send(host.address, base_header(write_only, kTheirs) + rdma_header({}, 0));
    EXPECT_THAT(heard(), IsEmpty());
    EXPECT_EQ(host.counter("dropped_wrong_source"), 1);

    send_empty_write(kTheirs);
    EXPECT_THAT(heard(), ElementsAre("11 100 1f"));
}

TEST_F(Scripted, RandomPacketsReachOnlyTheMemoryThatWasOffered) {
    constexpr size_t kOffered = 4 * kKiB;
    constexpr std::array<size_t, 6> kSizes{0, 4, 8, 12, kPeerMtu - 4, kPeerMtu};
    const MemoryRegion offered = must(
        host.domain->register_memory(Bytes(memory.bytes).subspan(kOffered, kOffered), kAllAccess));
    Random random(1);
    for (int round = 0; round < 3000; ++round) {
        start();
        side.post_receive({offered.local(0, kOffered)});
        side.post({.opcode = Opcode::rdma_read}, {offered.local(0, 2 * kPeerMtu)});
        side.post({}, {offered.local(0, 8)});
        for (int packet = 0; packet < 6; ++packet) {
            const std::array<std::string, 3> headers{
                "", fmt::format("{:02x}000000", random.below(0x64)),
                rdma_header(offered.remote(random.below(3 * kOffered) - kOffered),
                            kSizes[random.below(kSizes.size())])};
            send(
                static_cast<WireOpcode>(random.below(0x18)),
                (random.chance(0.5) ? kOurs : kTheirs) + static_cast<uint32_t>(random.below(4)) - 1,
                headers[random.below(headers.size())], kSizes[random.below(kSizes.size())]);
            heard(30us);
        }
        side.queue_pair->move_to_error();
        ASSERT_EQ(side.poll().size(), 3) << "round " << round;
    }
    EXPECT_FALSE(memory.is_untouched());
    copy_bytes(ConstBytes(memory.original).subspan(kOffered, kOffered),
               Bytes(memory.bytes).subspan(kOffered));
    EXPECT_TRUE(memory.is_untouched());
}

}  // namespace
}  // namespace twinpath::test
