#include "test/tools/common/workspace.hpp"
#include "test/tools/target/disk_fixture.hpp"
#include "transport/io/random.hpp"

namespace twinpath::test {
namespace {

using target::StoreOperation;
using target::StoreResult;
using testing::ElementsAre;
using testing::HasSubstr;
using Kind = srp::Residual::Kind;

class Disk : public testing::Test, protected DiskRig {};

Buffer text_bytes(std::string_view text) {
    const ConstBytes bytes = std::as_bytes(std::span(text));
    return {bytes.begin(), bytes.end()};
}

std::pair<Kind, uint32_t> residual_of(const DirectTask& task) {
    return {task.residual().kind, task.residual().bytes};
}

TEST_F(Disk, StandardInquiryNamesAMultiportDiskThatQueues) {
    const Buffer data = ask(first, "12 00 00 0024 00").data_in();
    EXPECT_EQ(Buffer(data.begin(), data.begin() + 8), from_hex("00 00 06 12 5b 30 10 02"));
    EXPECT_EQ(Buffer(data.begin() + 8, data.end()), text_bytes("TWINPATHSRP DISK        0001"));
    EXPECT_EQ(ask(first, "12 00 00 00ff 00").data_in().size(), 96U);
    EXPECT_EQ(ask(first, "12 00 80 00ff 00").verdict(), "5/24/00");
}

TEST_F(Disk, IdentifiesTheUnitAlikeAndThePortDifferentlyOnEachPort) {
    const std::string unit = "00 83 0024 01030010" + store->wwid().to_string();
    EXPECT_EQ(ask(first, "12 01 83 00ff 00").data_in(),
              from_hex(unit + "41940004 00000001 41950004 00000001"));
    EXPECT_EQ(ask(second, "12 01 83 00ff 00").data_in(),
              from_hex(unit + "41940004 00000002 41950004 00000002"));
}

TEST_F(Disk, ListsItsPagesAndRefusesOthers) {
    EXPECT_EQ(ask(first, "12 01 00 00ff 00").data_in(),
              from_hex("00 00 0007 00 80 83 b0 b1 b2 c0"));
    EXPECT_EQ(ask(first, "12 01 b2 00ff 00").data_in(), from_hex("00 b2 0004 00 e4 02 00"));
    EXPECT_EQ(ask(first, "12 01 b0 002c 00").data_in(),
              from_hex("00 b0 003c 01 00 0008 00000200 00000200 00000000 00200000 00000100"
                       "00000008 80000000 0000000000080000"));
    EXPECT_EQ(ask(first, "12 01 89 00ff 00").verdict(), "5/24/00");
}

TEST_F(Disk, NamesItsProcessAndPortsUnlessItImitatesOthers) {
    EXPECT_EQ(ask(second, "12 01 c0 00ff 00").data_in(),
              from_hex("00 c0 002c 0000000000001234 00000000000000000000ffff0a000001 15b3"
                       "00000000000000000000ffff0a000002 15b3"));
    options.fencing = false;
    EXPECT_EQ(ask(first, "12 01 c0 00ff 00").verdict(), "5/24/00");
    EXPECT_EQ(ask(first, "12 01 00 00ff 00").data_in(), from_hex("00 00 0006 00 80 83 b0 b1 b2"));
}

TEST_F(Disk, LunThatDoesNotExistAnswersOnlyWhatAScanNeeds) {
    const Sender absent{first.nexus, 7};
    EXPECT_EQ(ask(absent, "12 00 00 0001 00").data_in(), from_hex("7f"));
    EXPECT_EQ(ask(absent, "12 01 83 00ff 00").verdict(), "5/25/00");
    EXPECT_EQ(test_ready(absent), "5/25/00");
    EXPECT_EQ(ask(absent, "03 00 0000 ff 00").data_in(),
              from_hex("70 00 05 00000000 0a 00000000 2500 00000000"));
    EXPECT_EQ(ask(absent, "a0 00 00 000000 00001000").data_in(),
              from_hex("00000008 00000000 0000000000000000"));
}

TEST_F(Disk, ReportsLunsInFullLengthWhateverIsAskedFor) {
    must(server.add_unit(300, std::make_shared<TestStore>(kMiB, 2), {}));
    EXPECT_EQ(ask(first, "a0 00 00 000000 00001000").data_in(),
              from_hex("00000010 00000000 0000000000000000 412c000000000000"));
    EXPECT_EQ(ask(first, "a0 00 00 000000 00000004").data_in(), from_hex("00000010"));
    EXPECT_EQ(ask(first, "a0 00 01 000000 00001000").data_in(), Buffer(8));
    EXPECT_EQ(ask(first, "a0 00 7f 000000 00001000").verdict(), "5/24/00");
}

TEST_F(Disk, ReportsCapacity) {
    EXPECT_EQ(ask(first, "25").data_in(), from_hex("000007ff 00000200"));
    EXPECT_EQ(ask(first, "9e 10 0000000000000000 00000010").data_in(),
              from_hex("00000000000007ff 00000200 00 00 c0 00"));
    EXPECT_EQ(ask(first, "9e 13 0000000000000000 00000010").verdict(), "5/24/00");
}

TEST_F(Disk, ReachesTheEndOfThreeTiB) {
    const Sender big = add_lun(std::make_shared<TestStore>(3 * kKiB * kGiB, 2));
    EXPECT_EQ(ask(big, "25").data_in(), from_hex("ffffffff 00000200"));
    EXPECT_EQ(ask(big, "9e 10 0000000000000000 00000008").data_in(), from_hex("000000017fffffff"));
    EXPECT_EQ(give(big, "8a 00 000000017fffffff 00000001", pattern(512, 1)).verdict(), "good");
    EXPECT_EQ(ask(big, "88 00 000000017fffffff 00000001").data_in(), pattern(512, 1));
    EXPECT_EQ(ask(big, "88 00 000000007fffffff 00000001").data_in(), Buffer(512));
}

TEST_F(Disk, CountsInBlocksOf4096Bytes) {
    const auto other = std::make_shared<TestStore>(kMiB + 512, 2);
    const Sender wide = add_lun(other, {.block_size = 4096});
    EXPECT_EQ(ask(wide, "25").data_in(), from_hex("000000ff 00001000"));
    EXPECT_EQ(give(wide, "2a 00 00000002 00 0001", pattern(4096, 1)).verdict(), "good");
    EXPECT_EQ(other->peek(8192, 4096), pattern(4096, 1));
}

TEST_F(Disk, ModeSenseGivesTheCachingAndControlPages) {
    const std::string caching = "08 12 04 00 00000000 00000000 00000000 00000000";
    const std::string control = "0a 0a 00 10 00 40 0000 00000000";
    EXPECT_EQ(ask(first, "1a 08 08 00 ff 00").data_in(), from_hex("17 00 10 00" + caching));
    EXPECT_EQ(ask(first, "1a 00 3f 00 ff 00").data_in(),
              from_hex("2b 00 10 08 00000800 00000200" + caching + control));
    EXPECT_EQ(ask(first, "5a 10 0a 00 000000 00ff 00").data_in(),
              from_hex("0022 00 10 01 00 0010 0000000000000800 00000000 00000200" + control));
    EXPECT_EQ(ask(first, "1a 08 48 00 07 00").data_in(), from_hex("17 00 10 00 08 12 00"));
    EXPECT_EQ(ask(first, "1a 08 c8 00 ff 00").verdict(), "5/39/00");
    EXPECT_EQ(ask(first, "1a 08 1c 00 ff 00").verdict(), "5/24/00");
    EXPECT_EQ(ask(first, "1a 08 0a 01 ff 00").verdict(), "5/24/00");
}

TEST_F(Disk, ReadsAndWritesWithEverySizeOfCdb) {
    const std::vector<std::pair<std::string, std::string>> pairs{
        {"0a 000105 02 00", "88 00 0000000000000105 00000002"},
        {"2a 00 00000105 00 0002", "a8 00 00000105 00000002"},
        {"aa 00 00000105 00000002", "28 00 00000105 00 0002"},
        {"8a 00 0000000000000105 00000002", "08 000105 02 00"}};
    uint64_t seed = 0;
    for (const auto& [write, read] : pairs) {
        const Buffer data = pattern(1024, ++seed);
        EXPECT_EQ(give(first, write, data).verdict(), "good") << write;
        EXPECT_EQ(store->peek(uint64_t{0x105} * 512, 1024), data) << write;
        EXPECT_EQ(ask(second, read).data_in(), data) << read;
    }
}

TEST_F(Disk, LengthZeroMeansNothingExceptInSixBytes) {
    EXPECT_EQ(ask(first, "28 00 00000000 00 0000").data_in(), Buffer{});
    EXPECT_EQ(give(first, "2a 00 00000000 00 0000").verdict(), "good");
    EXPECT_TRUE(store->seen.empty());
    EXPECT_EQ(ask(first, "08 000000 00 00", kMiB).data_in().size(), 128 * kKiB);
}

TEST_F(Disk, RefusesBadCommandsWithoutTouchingTheStore) {
    EXPECT_EQ(ask(first, "28 00 000007ff 00 0002").verdict(), "5/21/00");
    EXPECT_EQ(ask(first, "88 00 ffffffffffffffff 00000002").verdict(), "5/21/00");
    EXPECT_EQ(give(first, "35 00 00000801 00 0000").verdict(), "5/21/00");
    EXPECT_EQ(ask(first, "28 00 00000000 00 0201", kMiB).verdict(), "5/24/00");
    EXPECT_EQ(ask(first, "28 20 00000000 00 0001").verdict(), "5/24/00");
    EXPECT_EQ(ask(first, "28 00 00000000 00 0001 04").verdict(), "5/24/00");
    EXPECT_EQ(give(first, "04").verdict(), "5/20/00");
    EXPECT_EQ(give(first, "2a 00 00000000 00 0002", pattern(512, 1)).verdict(), "5/0e/03");
    EXPECT_EQ(ask(first, "2a 00 00000000 00 0001").verdict(), "5/0e/03");
    EXPECT_EQ(give(first, "28 00 00000000 00 0001", pattern(512, 1)).verdict(), "5/0e/03");
    attribute = srp::TaskAttribute::ordered;
    EXPECT_EQ(read_block(first).verdict(), "5/49/00");
    EXPECT_TRUE(store->seen.empty());
}

TEST_F(Disk, ResidualsCompareTheDataWithTheBuffer) {
    const auto expect = [](const DirectTask& task, Kind kind, uint32_t bytes) {
        EXPECT_EQ(residual_of(task), std::pair(kind, bytes)) << to_hex(bytes_of(task.request.cdb));
    };
    expect(ask(first, "28 00 00000000 00 0002", 1024), Kind::none, 0);
    expect(ask(first, "28 00 00000000 00 0002", 1500), Kind::underflow, 476);
    expect(ask(first, "28 00 00000000 00 0002", 1000), Kind::overflow, 24);
    expect(ask(first, "28 00 00000800 00 0002", 1024), Kind::underflow, 1024);
    expect(ask(first, "12 00 00 00ff 00", 255), Kind::underflow, 159);
    expect(ask(first, "12 00 00 0024 00", 36), Kind::none, 0);
    expect(ask(first, "12 00 00 00ff 00", 36), Kind::overflow, 60);
    expect(give(first, "2a 00 00000000 00 0001", pattern(600, 1)), Kind::underflow, 88);
    EXPECT_EQ(store->peek(512, 88), Buffer(88));
}

TEST_F(Disk, FuaAndSynchronizeCacheReachTheStore) {
    using Seen = TestStore::Seen;
    give(first, "2a 08 00000000 00 0001", pattern(512, 1));
    give(first, "35");
    give(first, "91");
    ask(first, "28 08 00000000 00 0001");
    EXPECT_THAT(store->seen, ElementsAre(Seen{StoreOperation::write, true},
                                         Seen{StoreOperation::flush}, Seen{StoreOperation::flush},
                                         Seen{StoreOperation::flush}, Seen{StoreOperation::read}));
}

TEST_F(Disk, FullAndFailingStoresHaveTheirOwnSense) {
    store->failure = StoreResult::no_space;
    EXPECT_EQ(write_block(first).verdict(), "7/27/07");
    store->failure = StoreResult::io_error;
    EXPECT_EQ(write_block(first).verdict(), "3/0c/00");
    EXPECT_EQ(give(first, "35").verdict(), "3/0c/00");
    EXPECT_EQ(read_block(first).verdict(), "3/11/00");
    EXPECT_EQ(residual_of(tasks.back()), std::pair(Kind::underflow, 4096U));
}

TEST_F(Disk, UnmapClearsEachRange) {
    Buffer expected = pattern(4096, 1);
    give(first, "2a 00 00000000 00 0008", expected);
    const Buffer ranges = from_hex(
        "0036 0030 00000000 0000000000000001 00000001 00000000"
        "0000000000000003 00000000 00000000 0000000000000005 00000002 00000000");
    EXPECT_EQ(give(first, "42 00 00000000 00 0038", ranges).verdict(), "good");
    std::fill_n(expected.begin() + 512, 512, std::byte{0});
    std::fill_n(expected.begin() + 2560, 1024, std::byte{0});
    EXPECT_EQ(store->peek(0, 4096), expected);
}

TEST_F(Disk, UnmapChecksAllRangesBeforeClearingAny) {
    const Buffer ranges = from_hex(
        "0026 0020 00000000 0000000000000000 00000001 00000000 00000000000007ff 00000002 00000000");
    EXPECT_EQ(give(first, "42 00 00000000 00 0028", ranges).verdict(), "5/21/00");
    EXPECT_EQ(give(first, "42 00 00000000 00 0004", Buffer(4)).verdict(), "5/1a/00");
    EXPECT_EQ(give(first, "42 00 00000000 00 0000").verdict(), "good");
    Buffer too_many = from_hex("1016 1010 00000000");
    too_many.resize(0x1018);
    EXPECT_EQ(give(first, "42 00 00000000 00 1018", too_many).verdict(), "5/26/00");
    EXPECT_TRUE(store->seen.empty());
}

TEST_F(Disk, WriteSameRepeatsAPatternEvenIfItMayUnmap) {
    const Buffer block = pattern(512, 1);
    EXPECT_EQ(give(first, "41 08 00000001 00 0123", block).verdict(), "good");
    for (uint64_t lba = 0; lba <= 0x124; ++lba) {
        ASSERT_EQ(store->peek(lba * 512, 512), lba == 0 || lba == 0x124 ? Buffer(512) : block);
    }
    EXPECT_EQ(give(first, "41 00 00000001 00 0000", block).verdict(), "5/24/00");
    EXPECT_EQ(give(first, "41 10 00000001 00 0001", block).verdict(), "5/24/00");
}

TEST_F(Disk, WriteSameOfZerosZeroesOrDiscards) {
    using Seen = TestStore::Seen;
    give(first, "93 00 0000000000000000 00000800", Buffer(512));
    give(first, "93 08 0000000000000000 00000800", Buffer(512));
    give(first, "93 09 0000000000000000 00000800");
    EXPECT_THAT(store->seen, ElementsAre(Seen{StoreOperation::zero}, Seen{StoreOperation::discard},
                                         Seen{StoreOperation::discard}));
}

TEST_F(Disk, PromisesOnlyTheUnmappingThatItsStoreHas) {
    const auto expect = [&](std::string_view capacity, std::string_view page) {
        EXPECT_EQ(ask(first, "9e 10 0000000000000000 0000000f").data_in().back(),
                  from_hex(capacity)[0]);
        EXPECT_EQ(ask(first, "12 01 b2 00ff 00").data_in(), from_hex(page));
        EXPECT_EQ(give(first, "93 08 0000000000000000 00000800", Buffer(512)).verdict(), "5/24/00");
        EXPECT_EQ(give(first, "93 00 0000000000000000 00000800", Buffer(512)).verdict(), "good");
    };
    store->discards = target::Unmapping::leaves_anything;
    expect("80", "00 b2 0004 00 80 02 00");
    store->discards = target::Unmapping::nothing;
    expect("00", "00 b2 0004 00 00 00 00");
}

TEST_F(Disk, ReadOnlyLunSaysSoAndRefusesEveryChange) {
    const Sender locked = add_lun(std::make_shared<TestStore>(kMiB, 2), {.read_only = true});
    EXPECT_EQ(ask(locked, "1a 08 3f 00 03 00").data_in(), from_hex("23 00 90"));
    EXPECT_EQ(write_block(locked).verdict(), "7/27/00");
    EXPECT_EQ(give(locked, "42 00 00000000 00 0008", Buffer(8)).verdict(), "7/27/00");
    EXPECT_EQ(give(locked, "93 09 0000000000000000 00000001").verdict(), "7/27/00");
    EXPECT_EQ(read_block(locked).verdict(), "good");
    EXPECT_EQ(give(locked, "35").verdict(), "good");
}

TEST_F(Disk, EachNexusGetsEachUnitAttentionOnce) {
    must(server.resize_unit(0, 2 * kMiB));
    EXPECT_EQ(ask(first, "12 00 00 0024 00").verdict(), "good");
    EXPECT_EQ(write_block(first).verdict(), "6/2a/09");
    EXPECT_TRUE(store->seen.empty());
    EXPECT_EQ(ask(first, "25").data_in(), from_hex("00000fff 00000200"));
    EXPECT_EQ(ask(second, "03 01 0000 ff 00").data_in(), from_hex("72 06 2a09 00000000"));
    EXPECT_EQ(test_ready(second), "good");
}

TEST_F(Disk, NewNexusHearsOfPowerOnFirstAndReportLunsClearsItsNews) {
    const Sender third{&server.open_nexus({{3, verbs::Guid{0xc}}, 0}, true)};
    must(server.add_unit(1, std::make_shared<TestStore>(kMiB, 2), {}));
    EXPECT_EQ(test_ready(third), "6/29/00");
    ask(third, "a0 00 00 000000 00001000");
    EXPECT_EQ(test_ready(third), "good");
}

TEST_F(Disk, RemovedLunKeepsItsStoreUntilItsCommandsEnd) {
    store->holds = true;
    DirectTask& write = write_block(first);
    must(server.remove_unit(0));
    EXPECT_EQ(read_block(second).verdict(), "5/25/00");
    EXPECT_TRUE(fails_with(server.add_unit(0, store, {}), Errc::in_use, "serve each disk once"));
    store->release();
    EXPECT_EQ(write.verdict(), "good");
    write.end();
    scheduler.run_for(1ms);
    EXPECT_EQ(store.use_count(), 1);
}

TEST_F(Disk, RefusesUnitsThatMakeNoSense) {
    const auto other = std::make_shared<TestStore>(1024, 2);
    EXPECT_TRUE(fails_with(server.add_unit(0, other, {}), Errc::in_use, "LUN 0 exists"));
    EXPECT_TRUE(fails_with(server.add_unit(4096, other, {}), Errc::invalid_argument, "4095"));
    EXPECT_TRUE(fails_with(server.add_unit(1, other, {.block_size = 520}), Errc::invalid_argument));
    EXPECT_TRUE(fails_with(server.add_unit(1, other, {.block_size = 4096}), Errc::invalid_argument,
                           "less than one block"));
    EXPECT_TRUE(fails_with(server.resize_unit(0, 512), Errc::invalid_argument, "cannot shrink"));
    EXPECT_TRUE(fails_with(server.remove_unit(9), Errc::not_found));
}

TEST_F(Disk, RandomCommandsAllEnd) {
    constexpr std::string_view kOpcodes = "0003080a121a1b25282a3541425a5e5f888a91939ea0a3a4a8aa";
    const Buffer opcodes = from_hex(kOpcodes);
    Random random(1);
    for (int round = 0; round < 20'000; ++round) {
        Buffer cdb(16);
        for (std::byte& byte : cdb) {
            byte = random.chance(0.8) ? std::byte{0} : std::byte(random.next() >> random.below(64));
        }
        cdb[0] = opcodes[random.below(opcodes.size())];
        const size_t length = random.below(1100);
        const DirectTask& task = random.chance(0.5)
                                     ? ask(first, to_hex(cdb), length)
                                     : give(first, to_hex(cdb), Buffer(length, cdb[15]));
        ASSERT_TRUE(task.is_done) << to_hex(cdb);
        tasks.clear();
    }
}

class Sg3Utils : public Workspace, protected DiskRig {
protected:
    void SetUp() override {
        if (!installed("sg_vpd")) {
            GTEST_SKIP() << "sg3-utils is not installed";
        }
    }

    std::string decoded(const std::string& program, std::string_view cdb) {
        std::string hex;
        for (const std::byte byte : ask(second, cdb).data_in()) {
            hex += fmt::format("{:02x}\n", to_underlying(byte));
        }
        const Outcome outcome = run(shell(fmt::format("echo '{}' | {} --inhex=-", hex, program)));
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        return outcome.output;
    }

    using Workspace::run;
};

TEST_F(Sg3Utils, DecodesTheInquiryDataAsMeant) {
    const auto expect = [](const std::string& text, std::initializer_list<std::string> parts) {
        for (const std::string& part : parts) {
            EXPECT_THAT(text, HasSubstr(part));
        }
    };
    const std::string wwid = store->wwid().to_string();
    expect(decoded("sg_inq -d", "12 00 00 00ff 00"),
           {"[SPC-4]", "TPGS=3", "MultiP=1", "CmdQue=1", "TWINPATH", "SAM-5", "SRP (", "SBC-3"});
    expect(decoded("sg_vpd", "12 01 80 00ff 00"), {"Unit serial number: " + wwid});
    expect(decoded("sg_vpd", "12 01 83 00ff 00"),
           {"0x" + wwid, "Relative target port: 0x2", "Target port group: 0x2", "(SRP)"});
    expect(decoded("sg_vpd", "12 01 b0 00ff 00"),
           {"(WSNZ): 1", "Maximum transfer length: 512 blocks", "Maximum unmap LBA count: 2097152",
            "Maximum unmap block descriptor count: 256", "Optimal unmap granularity: 8",
            "Maximum write same length: 0x80000"});
    expect(decoded("sg_vpd", "12 01 b1 00ff 00"), {"Non-rotating"});
    expect(decoded("sg_vpd", "12 01 b2 00ff 00"),
           {"(LBPU): 1", "(LBPWS): 1", "(LBPWS10): 1", "(LBPRZ): 1", "thin provisioned"});
}

}  // namespace
}  // namespace twinpath::test
