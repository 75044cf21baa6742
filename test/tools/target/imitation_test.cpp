#include "test/tools/target/disk_fixture.hpp"
#include "test/tools/target/raw_initiator.hpp"

namespace twinpath::test {
namespace {

using target::Imitation;

class Imitating : public testing::Test, protected DiskRig {
protected:
    Imitation& imitation = options.imitation;
};

TEST_F(Imitating, CacheThatIsOffRefusesFuaAndLosesNothing) {
    imitation.write_cache = Imitation::WriteCache::off;
    store->has_volatile_cache = true;
    EXPECT_EQ(ask(first, "1a 08 08 00 07 00").data_in(), from_hex("17 00 00 00 08 12 00"));
    EXPECT_EQ(give(first, "2a 08 00000000 00 0001", pattern(512, 2)).verdict(), "5/24/00");
    EXPECT_EQ(give(first, "2a 00 00000000 00 0002", pattern(1024, 1)).verdict(), "good");
    EXPECT_EQ(give(first, "93 09 0000000000000001 00000001").verdict(), "good");
    store->lose_cache();
    EXPECT_EQ(store->peek(0, 512), pattern(512, 1));
    EXPECT_EQ(store->peek(512, 512), Buffer(512));
}

TEST_F(Imitating, CacheWithoutFuaLosesWhatIsNotFlushed) {
    imitation.write_cache = Imitation::WriteCache::without_fua;
    store->has_volatile_cache = true;
    EXPECT_EQ(ask(first, "1a 08 08 00 07 00").data_in(), from_hex("17 00 00 00 08 12 04"));
    EXPECT_EQ(give(first, "2a 08 00000000 00 0001", pattern(512, 2)).verdict(), "5/24/00");
    write_block(first, 1);
    give(first, "35");
    write_block(first, 2);
    write_block(first, 3);
    store->lose_cache();
    EXPECT_EQ(store->peek(0, 512), pattern(512, 1));
}

TEST_F(Imitating, PowerOnIsReportedNeverOrToEachSession) {
    imitation.power_on_attention = Imitation::PowerOnAttention::never;
    EXPECT_EQ(test_ready({&server.open_nexus({{3, verbs::Guid{0xc}}, 0}, true)}), "good");
    imitation.power_on_attention = Imitation::PowerOnAttention::each_session;
    server.open_nexus(first.nexus->id(), false);
    EXPECT_EQ(test_ready(first), "6/29/00");
    server.manage_task_set(begin(first, "00", {}, 0), srp::TaskFunction::lun_reset);
    EXPECT_EQ(test_ready(second), "6/29/00");
    EXPECT_EQ(test_ready(second), "good");
}

TEST_F(Imitating, ReservationsPersistIfAskedOrNeverOrAreUnknown) {
    using enum Imitation::Reservations;
    const auto keys_after_restart = [&](Imitation::Reservations kind, int flags) {
        DiskRig before(store, {.reservations = kind});
        const std::string verdict = before.reserve_out(before.first, 6, 0, 0, 0xa, flags).verdict();
        DiskRig after(store, {.reservations = kind});
        return fmt::format("{} {}", verdict, after.server.units()[0]->status().registrations);
    };
    EXPECT_EQ(keys_after_restart(persist_if_asked, 0), "good 0");
    EXPECT_EQ(keys_after_restart(persist_if_asked, 1), "good 1");
    EXPECT_EQ(keys_after_restart(never_persist, 0), "good 0");
    EXPECT_EQ(keys_after_restart(never_persist, 1), "5/26/00 0");
    EXPECT_EQ(keys_after_restart(unsupported, 0), "5/20/00 0");
}

TEST_F(Imitating, LunsShareOneDesignator) {
    imitation.shares_one_designator = true;
    const Sender other = add_lun(std::make_shared<TestStore>(kMiB, 2));
    EXPECT_EQ(ask(first, "12 01 83 0008 00").data_in(), from_hex("00 83 0024 02 01 00 10"));
    EXPECT_EQ(ask(first, "12 01 83 00ff 00").data_in(), ask(other, "12 01 83 00ff 00").data_in());
}

TEST_F(Imitating, ControllerListsItsOneGroupAndItsPartner) {
    imitation = {.first_relative_port = 5,
                 .first_port_group = 0,
                 .has_one_port_group = true,
                 .remote_groups = {{9, {7}, scsi::AccessState::standby}}};
    EXPECT_EQ(ask(second, "a3 0a 00000000 00001000").data_in(),
              from_hex("0000001c 00 8f 0000 00 00 00 02 00000005 00000006"
                       "02 8f 0009 00 00 00 01 00000007"));
    const Buffer page = ask(second, "12 01 83 00ff 00").data_in();
    EXPECT_EQ(Buffer(page.end() - 16, page.end()), from_hex("41940004 00000006 41950004 00000000"));
    must(server.set_access_state(0, 1, scsi::AccessState::standby, {}));
    EXPECT_EQ(test_ready(first), "6/2a/06");
    EXPECT_EQ(test_ready(first), "2/04/0b");
}

using Scripted = SrpFixture;

TEST_F(Scripted, AnswersWithRawSenseOrDataOrJustWatches) {
    std::optional<target::ScriptedAnswer> answer;
    std::vector<uint8_t> seen;
    options.imitation.script = [&](uint32_t, uint32_t, const srp::Cdb& cdb) {
        seen.push_back(cdb[0]);
        return std::exchange(answer, {});
    };
    RawChannel& channel = connect(login_for(1, 2));
    const auto settled = [&](srp::Tag tag) {
        settle();
        return channel.answers.at(tag);
    };
    answer = {.sense = {0x73, 0x03, 0x0c, 0x00}};
    EXPECT_EQ(settled(channel.write(0, pattern(512, 1))).raw_sense, from_hex("73030c00"));
    EXPECT_EQ(store->peek(0, 512), Buffer(512));

    answer = {.sense = std::vector<uint8_t>(200, 0x72), .executes = true};
    EXPECT_EQ(settled(channel.write(0, pattern(512, 2))).status, 2);
    EXPECT_EQ(store->peek(0, 512), pattern(512, 2));

    answer = {.status = scsi::Status::good, .data = {0xab}};
    EXPECT_EQ(settled(channel.read(0, 512)).residual.bytes, 511U);
    EXPECT_EQ(channel.memory(0, 1)[0], std::byte{0xab});
    EXPECT_EQ(settled(channel.command("00")).status, 0);
    EXPECT_THAT(seen, testing::ElementsAre(0x8a, 0x8a, 0x88, 0x00));
}

}  // namespace
}  // namespace twinpath::test
