#include "test/tools/target/disk_fixture.hpp"

// What a disk does among several ports and hosts: ALUA, reservations, and injected faults.
namespace twinpath::test {
namespace {

using scsi::AccessState;

constexpr std::string_view kConflict = "18";
constexpr std::string_view kAbortedVerdict = "40";

Result<target::TargetFault> parse(std::initializer_list<std::string> words) {
    return target::parse_target_fault({words.begin(), words.size()});
}

class Alua : public testing::Test, protected DiskRig {
protected:
    Buffer groups() { return ask(first, "a3 0a 00000000 00001000").data_in(); }
    std::string set_groups(std::string_view parameters) {
        const Buffer data = from_hex(parameters);
        return give(first, fmt::format("a4 0a 00000000 {:08x}", data.size()), data).verdict();
    }
};

TEST_F(Alua, AllGroupsAreOptimizedAtFirst) {
    const std::string descriptors =
        "00 8f 0001 00 00 00 01 00000001 00 8f 0002 00 00 00 01 00000002";
    EXPECT_EQ(groups(), from_hex("00000018" + descriptors));
    EXPECT_EQ(ask(first, "a3 2a 00000000 00001000").data_in(),
              from_hex("0000001c 10000000" + descriptors));
}

TEST_F(Alua, ImplicitTransitionTakesItsTimeAndThenTellsEveryone) {
    must(server.set_access_state(std::nullopt, 0, AccessState::standby, 3s));
    EXPECT_EQ(read_block(first).verdict(), "2/04/0a");
    EXPECT_EQ(groups()[4], std::byte{0x0f});
    scheduler.run_for(2999ms);
    EXPECT_EQ(read_block(second).verdict(), "good");
    scheduler.run_for(2ms);
    EXPECT_EQ(test_ready(second), "6/2a/06");
    EXPECT_EQ(test_ready(first), "6/2a/06");
    EXPECT_EQ(write_block(first).verdict(), "2/04/0b");
    EXPECT_EQ(ask(first, "25").verdict(), "good");
    EXPECT_EQ(groups(),
              from_hex("00000018 02 8f 0001 00 02 00 01 00000001 00 8f 0002 00 00 00 01 00000002"));
}

TEST_F(Alua, ExplicitTransitionTellsTheOthers) {
    EXPECT_EQ(set_groups("00000000 01 00 0001 03 00 0002"), "good");
    EXPECT_EQ(write_block(first).verdict(), "good");
    EXPECT_EQ(test_ready(second), "6/2a/06");
    EXPECT_EQ(ask(second, "25").verdict(), "2/04/0c");
    EXPECT_EQ(groups(),
              from_hex("00000018 01 8f 0001 00 01 00 01 00000001 03 8f 0002 00 01 00 01 00000002"));
}

TEST_F(Alua, ExplicitTransitionWithOneBadEntryChangesNothing) {
    const Buffer before = groups();
    EXPECT_EQ(set_groups("00000000 02 00 0001 00 00 0003"), "5/26/00");
    EXPECT_EQ(set_groups("00000000 02 00 0001 00 00 0000"), "5/26/00");
    EXPECT_EQ(set_groups("00000000 02 00 0001 0f 00 0002"), "5/26/00");
    EXPECT_EQ(set_groups("00000000 02 00"), "5/1a/00");
    EXPECT_EQ(groups(), before);
}

class Reservation : public testing::Test, protected DiskRig {
protected:
    enum Service { register_key, reserve, release, clear, preempt, preempt_and_abort, ignore_key };

    Reservation() {
        EXPECT_EQ(out(first, register_key, 0, 0, 0xa).verdict(), "good");
        EXPECT_EQ(out(second, register_key, 0, 0, 0xb).verdict(), "good");
    }

    DirectTask& out(const Sender& sender, Service service, int type, uint64_t key,
                    uint64_t action_key = 0, int flags = 0) {
        return reserve_out(sender, service, type, key, action_key, flags);
    }
    Buffer in(int service) { return reserve_in(stranger, service).data_in(); }

    Sender stranger{&server.open_nexus({{3, verbs::Guid{0xc}}, 0}, false)};
};

TEST_F(Reservation, ReportsKeysHolderAndCapabilities) {
    EXPECT_EQ(in(1), from_hex("00000002 00000000"));
    out(second, reserve, 5, 0xb);
    EXPECT_EQ(in(0), from_hex("00000002 00000010 000000000000000a 000000000000000b"));
    EXPECT_EQ(in(1), from_hex("00000002 00000010 000000000000000b 00000000 00 05 0000"));
    EXPECT_EQ(in(2), from_hex("0008 01 80 ea01 0000"));
    EXPECT_EQ(in(3), from_hex("00000002 00000060"
                              "000000000000000a 00000000 00 00 00000000 0001 00000018"
                              "0400000000000000 0000000000000001 000000000000000a"
                              "000000000000000b 00000000 01 05 00000000 0002 00000018"
                              "0400000000000000 0000000000000002 000000000000000b"));
}

TEST_F(Reservation, EachTypeAdmitsWhomItShould) {
    const auto rights = [&](const Sender& sender) {
        return std::string(read_block(sender).outcome.is_good() ? "r" : "") +
               (write_block(sender).outcome.is_good() ? "w" : "");
    };
    // The holder, another registrant, and a stranger.
    const std::map<int, std::string> expected{{1, "rw r r"}, {3, "rw  "},    {5, "rw rw r"},
                                              {6, "rw rw "}, {7, "rw rw r"}, {8, "rw rw "}};
    for (const auto& [type, all_rights] : expected) {
        ASSERT_EQ(out(first, reserve, type, 0xa).verdict(), "good");
        EXPECT_EQ(rights(first) + " " + rights(second) + " " + rights(stranger), all_rights)
            << type;
        EXPECT_EQ(give(stranger, "35").verdict(), kConflict);
        EXPECT_EQ(test_ready(stranger), "good");
        ASSERT_EQ(out(first, release, type, 0xa).verdict(), "good");
        EXPECT_EQ(test_ready(second), type >= 5 ? "6/2a/04" : "good") << type;
    }
}

TEST_F(Reservation, NeedsTheRightKeyAndType) {
    EXPECT_EQ(out(stranger, reserve, 1, 0).verdict(), kConflict);
    EXPECT_EQ(out(first, reserve, 1, 0xb).verdict(), kConflict);
    EXPECT_EQ(out(first, register_key, 0, 0, 0xc).verdict(), kConflict);
    EXPECT_EQ(out(first, ignore_key, 0, 0, 0xc).verdict(), "good");
    EXPECT_EQ(out(first, reserve, 2, 0xc).verdict(), "5/24/00");
    EXPECT_EQ(out(first, reserve, 1, 0xc).verdict(), "good");
    EXPECT_EQ(out(first, reserve, 1, 0xc).verdict(), "good");
    EXPECT_EQ(out(first, reserve, 3, 0xc).verdict(), kConflict);
    EXPECT_EQ(out(second, reserve, 1, 0xb).verdict(), kConflict);
    EXPECT_EQ(out(first, release, 3, 0xc).verdict(), "5/26/04");
    EXPECT_EQ(out(second, release, 1, 0xb).verdict(), "good");
    EXPECT_EQ(write_block(second).verdict(), kConflict);
}

// Ends a save when the test says so.
struct SlowReservations final : target::ReservationStore {
    void save(target::ReservationState next, Done done) override {
        finish = [this, next, done](bool works) {
            works ? ReservationStore::save(next, done) : done(false);
        };
    }
    void end_save(bool works) { std::exchange(finish, {})(works); }

    std::function<void(bool)> finish;
};

TEST_F(Reservation, OutlastsARestartWithThePortsInAnotherOrder) {
    out(first, reserve, 5, 0xa);
    out(first, preempt_and_abort, 5, 0xa, 0xb);
    DiskRig next(store, {}, {3, 2, 1});
    const Sender holder{&next.server.open_nexus({first.nexus->id().initiator, 2}, false)};
    EXPECT_EQ(next.write_block(holder).verdict(), "good");
    EXPECT_EQ(next.write_block(next.first).verdict(), kConflict) << "through the new port";
    EXPECT_EQ(next.write_block(next.second).verdict(), kConflict);
    EXPECT_EQ(next.reserve_in(holder, 1).data_in(), in(1));

    DiskRig readdressed(store, {}, {7, 8});
    EXPECT_EQ(readdressed.write_block(readdressed.second).verdict(), kConflict);
    EXPECT_EQ(readdressed.reserve_in(readdressed.second, 3).verdict(), "good");
}

TEST_F(Reservation, ChangesOneAtATimeAndOnlyOnceSaved) {
    const auto medium = std::make_shared<TestStore>(kMiB, 2);
    medium->keep_reservations_in(std::make_unique<SlowReservations>());
    auto& slow = dynamic_cast<SlowReservations&>(medium->reservations());
    const Sender sender = add_lun(medium);
    const DirectTask& registration = out(sender, register_key, 0, 0, 0xa);
    const DirectTask& reservation = out(sender, reserve, 1, 0xa);
    EXPECT_EQ(registration.verdict(), "pending");
    slow.end_save(true);
    EXPECT_EQ(registration.verdict(), "good");
    EXPECT_EQ(reservation.verdict(), "pending");
    slow.end_save(false);
    EXPECT_EQ(reservation.verdict(), "4/44/00");
    EXPECT_EQ(reserve_in(sender, 1).data_in(), from_hex("00000001 00000000"));

    DirectTask& aborted = out(sender, reserve, 1, 0xa);
    aborted.abort(target::Abort::with_status);
    EXPECT_EQ(aborted.verdict(), "pending") << "it could still take effect";
    slow.end_save(true);
    EXPECT_EQ(aborted.verdict(), kAbortedVerdict);
}

TEST_F(Reservation, PreemptingItsOwnKeyKeepsOnlyTheIssuer) {
    for (const int type : {0, 5, 7}) {
        out(stranger, ignore_key, 0, 0, 0xa);
        if (type != 0) {
            ASSERT_EQ(out(stranger, reserve, type, 0xa).verdict(), "good");
        }
        EXPECT_EQ(out(first, preempt_and_abort, type, 0xa, 0xa).verdict(), "good");
        EXPECT_EQ(test_ready(stranger), "6/2a/05");
        EXPECT_EQ(store->reservations().state().keys.size(), 2U);
        EXPECT_EQ(write_block(first).verdict(), "good");
        EXPECT_EQ(write_block(stranger).verdict(), type == 0 ? "good" : kConflict);
        EXPECT_EQ(out(first, release, type, 0xa).verdict(), "good");
    }
}

TEST_F(Reservation, ReportsThatItWasAskedToPersist) {
    EXPECT_EQ(out(stranger, register_key, 0, 0, 0xc, /*flags=*/1).verdict(), "good");
    EXPECT_EQ(in(2), from_hex("0008 01 81 ea01 0000"));
}

TEST_F(Reservation, RefusesToRegisterOtherPorts) {
    EXPECT_EQ(out(stranger, register_key, 0, 0, 0xc, /*flags=*/4).verdict(), "5/26/00");
    EXPECT_EQ(give(stranger, "5f 00 00 0000 00000010", Buffer(16)).verdict(), "5/1a/00");
    EXPECT_EQ(in(0).size(), 24U);
}

TEST_F(Reservation, EndsWithItsHolderOrWithTheLastRegistrant) {
    out(first, reserve, 7, 0xa);
    out(first, register_key, 0, 0xa, 0);
    EXPECT_EQ(write_block(first).verdict(), kConflict);
    out(second, register_key, 0, 0xb, 0);
    EXPECT_EQ(write_block(first).verdict(), "good");

    out(first, register_key, 0, 0, 0xa);
    out(first, reserve, 3, 0xa);
    out(first, register_key, 0, 0xa, 0);
    EXPECT_EQ(write_block(stranger).verdict(), "good");
}

TEST_F(Reservation, ClearRemovesAllAndTellsTheRegistrants) {
    out(first, reserve, 3, 0xa);
    EXPECT_EQ(out(second, clear, 0, 0xb).verdict(), "good");
    EXPECT_EQ(test_ready(first), "6/2a/03");
    EXPECT_EQ(in(0), from_hex("00000003 00000000"));
    EXPECT_EQ(write_block(stranger).verdict(), "good");
}

TEST_F(Reservation, PreemptTakesOverAndRemovesTheHolder) {
    out(first, reserve, 3, 0xa);
    EXPECT_EQ(out(second, preempt, 1, 0xb, 0xdead).verdict(), kConflict);
    EXPECT_EQ(out(second, preempt, 1, 0xb, 0).verdict(), "5/26/00");
    EXPECT_EQ(out(second, preempt, 1, 0xb, 0xa).verdict(), "good");
    EXPECT_EQ(test_ready(first), "6/2a/05");
    EXPECT_EQ(write_block(first).verdict(), kConflict);
    EXPECT_EQ(in(1), from_hex("00000003 00000010 000000000000000b 00000000 00 01 0000"));
}

TEST_F(Reservation, PreemptWithKeyZeroRemovesAllOtherHolders) {
    out(first, reserve, 8, 0xa);
    EXPECT_EQ(out(second, preempt, 3, 0xb, 0).verdict(), "good");
    EXPECT_EQ(in(0), from_hex("00000003 00000008 000000000000000b"));
}

TEST_F(Reservation, PreemptAndAbortWaitsUntilTheVictimHasLeftTheStore) {
    out(first, reserve, 5, 0xa);
    must(server.inject_fault(must(parse({"hold-write"}))));
    const DirectTask& before_store = write_block(first, 1);
    store->holds = true;
    const DirectTask& inside_store = write_block(first, 2);
    const DirectTask& preemption = out(second, preempt_and_abort, 5, 0xb, 0xa);
    EXPECT_EQ(before_store.verdict(), kAbortedVerdict);
    EXPECT_EQ(preemption.verdict(), "pending");
    store->release();
    EXPECT_EQ(inside_store.verdict(), kAbortedVerdict);
    EXPECT_EQ(preemption.verdict(), "good");
    server.faults().clear();
    EXPECT_EQ(store->peek(0, 512), pattern(512, 2));
}

class Fault : public testing::Test, protected DiskRig {
protected:
    void inject(std::initializer_list<std::string> words) {
        must(server.inject_fault(must(parse(words))));
    }
};

TEST_F(Fault, HoldsOnlyTheNextModifyingCommandUntilRelease) {
    inject({"hold-write"});
    EXPECT_EQ(read_block(first).verdict(), "good");
    const DirectTask& held = give(first, "93 09 0000000000000000 00000001");
    EXPECT_EQ(write_block(second, 2).verdict(), "good");
    inject({"release", "port", "1"});
    EXPECT_EQ(held.verdict(), "pending");
    inject({"release"});
    EXPECT_EQ(held.verdict(), "good");
    EXPECT_EQ(store->peek(0, 512), Buffer(512));
}

TEST_F(Fault, SlowLunDelaysEachCommandUntilTheFaultEnds) {
    inject({"slow", "2s", "for", "3s"});
    const DirectTask& early = read_block(first);
    scheduler.run_for(1500ms);
    const DirectTask& late = write_block(first);
    EXPECT_EQ(early.verdict(), "pending");
    scheduler.run_for(1s);
    EXPECT_EQ(early.verdict(), "good");
    EXPECT_EQ(late.verdict(), "pending");
    scheduler.run_for(600ms);
    EXPECT_EQ(late.verdict(), "good");
    EXPECT_TRUE(server.faults().empty());
}

TEST_F(Fault, BusyAndMediumErrorKeepToTheirPort) {
    inject({"busy", "port", "0"});
    inject({"medium-error", "port", "1"});
    EXPECT_EQ(test_ready(first), "08");
    EXPECT_EQ(test_ready(second), "good");
    EXPECT_EQ(read_block(second).verdict(), "3/11/00");
    EXPECT_EQ(write_block(second).verdict(), "3/0c/00");
    server.faults().clear();
    EXPECT_EQ(read_block(first).data_in(), Buffer(512));
}

TEST_F(Fault, LosesOneOverwrite) {
    inject({"lose-write"});
    write_block(first, 1);
    EXPECT_EQ(write_block(first, 2).verdict(), "good");
    EXPECT_EQ(store->peek(0, 512), pattern(512, 1));
    write_block(first, 3);
    EXPECT_EQ(store->peek(0, 512), pattern(512, 3));
    EXPECT_EQ(server.faults().lost_writes(), 1U);
}

TEST_F(Fault, AluaStateReturnsWhenTheFaultEnds) {
    inject({"alua", "unavailable", "port", "1", "for", "1s"});
    EXPECT_EQ(test_ready(second), "6/2a/06");
    EXPECT_EQ(test_ready(second), "2/04/0c");
    scheduler.run_for(2s);
    EXPECT_EQ(test_ready(second), "6/2a/06");
    EXPECT_EQ(test_ready(second), "good");
}

TEST_F(Fault, NeedsALunAndAPortThatExist) {
    EXPECT_TRUE(
        fails_with(server.inject_fault(must(parse({"busy", "lun", "1"}))), Errc::not_found));
    EXPECT_TRUE(fails_with(server.inject_fault(must(parse({"logout", "port", "2"}))),
                           Errc::not_found, "no port 2"));
}

TEST(FaultSyntax, DescribesWhatItParsed) {
    EXPECT_EQ(describe(must(parse({"ALUA", "Standby", "for", "5s", "After", "30ms", "port", "1"}))),
              "alua standby after 30ms port 1 for 5s");
    EXPECT_EQ(describe(must(parse({"slow", "2.5s", "lun", "3"}))), "slow 2.5s lun 3");
    EXPECT_EQ(describe(must(parse({"starve-credits"}))), "starve-credits");
}

TEST(FaultSyntax, ExplainsMistakes) {
    const auto fails = [](std::initializer_list<std::string> words, std::string_view part) {
        return fails_with(parse(words), Errc::invalid_argument, part);
    };
    EXPECT_TRUE(fails({}, "hold-write, release"));
    EXPECT_TRUE(fails({"melt\n"}, "'melt\\x0a' is no fault"));
    EXPECT_TRUE(fails({"slow"}, "lacks its value"));
    EXPECT_TRUE(fails({"slow", "5"}, "'5'"));
    EXPECT_TRUE(fails({"alua", "offline"}, "no ALUA state"));
    EXPECT_TRUE(fails({"busy", "lun", "-1"}, "no LUN or port"));
    EXPECT_TRUE(fails({"logout", "for", "1s"}, "does not take 'for'"));
}

}  // namespace
}  // namespace twinpath::test
