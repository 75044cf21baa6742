#include "test/mpio/script.hpp"

namespace twinpath::test {
namespace {

using mpio::ClaimKey;
using Keeping = target::Imitation::Reservations;

constexpr scsi::ReservationKey kUsersKey{0xa1};

class Claims : public ScriptedTest {
protected:
    struct Terms {
        bool is_shared = false;
        bool takes_over = false;
    };

    void start_both() {
        start();
        second = make_host(2);
        await([&] { return second->active_paths() == 2; });
    }

    static ClaimKey key_of(const SimHost& who, bool is_shared = false) {
        return ClaimKey::of(who.hcas[0].portal().address, who.path(0).path->login().nexus.initiator,
                            is_shared);
    }

    Result<void> stake(SimHost& who, Terms terms) {
        return outcome_of([&](const auto& done) {
            who.disk().claim().stake(key_of(who, terms.is_shared), terms.takes_over, done);
        });
    }

    Result<void> give_up(SimHost& who) {
        return outcome_of([&](const auto& done) { who.disk().claim().give_up(done); });
    }

    void register_users_key(SimHost& who) {
        must(outcome_of(
            [&](const auto& done) { who.disk().reservations().register_key(kUsersKey, done); }));
    }

    void reserve_as_user(SimHost& who, mpio::ReservationType type) {
        must(outcome_of([&](const auto& done) { who.disk().claim().hand_over(type, done); }));
        must(outcome_of([&](const auto& done) { who.disk().reservations().reserve(type, done); }));
    }

    mpio::ReservationStatus status() {
        std::optional<mpio::ReservationStatus> found;
        second->disk().reservations().read([&](const auto& result) { found = must(result); });
        await([&] { return found.has_value(); });
        return *found;
    }

    IoStatus second_writes() { return write(0, newer, &second->disk()); }

    std::unique_ptr<SimHost> second;
};

TEST_F(Claims, ASecondHostIsRefusedAndToldWhoHasTheDiskUntilItIsGivenUp) {
    start_both();
    must(stake(*host, {}));
    EXPECT_TRUE(fails_with(stake(*second, {}), Errc::in_use, "the host at 10.0.0.1"));
    EXPECT_TRUE(fails_with(stake(*second, {.is_shared = true}), Errc::in_use, "--take-over"));
    EXPECT_EQ(second_writes(), IoStatus::reservation_conflict);
    EXPECT_EQ(write(0, older), IoStatus::ok);

    must(give_up(*host));
    EXPECT_TRUE(status().keys.empty());
    EXPECT_EQ(disk().note(), "");
    must(stake(*second, {}));
}

TEST_F(Claims, OfTwoAtOnceExactlyOneWins) {
    start_both();
    for (Duration lead = 0us; lead < 5ms; lead += link_options.latency) {
        std::optional<Result<void>> first;
        disk().claim().stake(key_of(*host), false, [&](const auto& result) { first = result; });
        scheduler.run_for(lead);
        const Result<void> other = stake(*second, {});
        await([&] { return first.has_value(); });
        ASSERT_NE(static_cast<bool>(*first), static_cast<bool>(other)) << lead.count();
        must(give_up(*host));
        must(give_up(*second));
        ASSERT_TRUE(status().keys.empty());
    }
}

TEST_F(Claims, OfTwoAtOnceExactlyOneWinsWhereverOneIsHeldUp) {
    start_both();
    for (size_t steps = 1; steps <= 14; ++steps) {
        std::optional<Result<void>> first;
        std::optional<Result<void>> other;
        const auto hold_after = [&](SimHost& who, size_t count, auto& outcome) {
            commands.clear();
            who.disk().claim().stake(key_of(who), false, [&](const auto& done) { outcome = done; });
            await([&] { return commands.size() >= count; });
            who.fault_all("hold out");
        };
        hold_after(*host, 2, first);
        hold_after(*second, steps, other);
        host->clear_faults();
        await([&] { return first.has_value(); });
        second->clear_faults();
        await([&] { return other.has_value(); });
        ASSERT_NE(static_cast<bool>(*first), static_cast<bool>(*other)) << steps;
        must(give_up(*host));
        must(give_up(*second));
    }
}

TEST_F(Claims, SharersAdmitEachOtherButNoHostThatWantsItAlone) {
    start_both();
    must(stake(*host, {.is_shared = true}));
    EXPECT_TRUE(fails_with(stake(*second, {}), Errc::in_use, "with --shared"));
    must(stake(*second, {.is_shared = true}));
    EXPECT_EQ(write(0, older), IoStatus::ok);
    EXPECT_EQ(second_writes(), IoStatus::ok);
    must(give_up(*host));
    must(give_up(*second));
    EXPECT_TRUE(status().keys.empty());
    EXPECT_EQ(disk().note(), "");
}

TEST_F(Claims, TheSameHostNeedsNoOptionAfterAKillWhicheverPathIsBack) {
    start_both();
    for (const bool is_shared : {false, true, false}) {
        for (const size_t dead : {0, 1}) {
            const ClaimKey key = key_of(*host, is_shared);
            must(stake(*host, {.is_shared = is_shared}));
            kill_host();
            host = make_host(1);
            host->hcas[dead].fault("cut");
            await_paths(1);
            must(outcome_of([&](const auto& done) { disk().claim().stake(key, false, done); }));
            EXPECT_EQ(write(0, older), IoStatus::ok);
            EXPECT_EQ(status().reservation.has_value(), !is_shared);
            kill_host();
            start();
        }
    }
}

TEST_F(Claims, TakingOverStopsTheHoldersWritesEvenAfterTheDiskIsFreeAgain) {
    start_both();
    must(stake(*host, {}));
    target.fault("hold-write");
    const Io& held = submit_write(0, older);
    await([&] { return target.status().held_writes == 1; });
    host->fault_all("cut");
    must(stake(*second, {.takes_over = true}));
    ASSERT_EQ(second_writes(), IoStatus::ok);
    must(give_up(*second));

    target.fault("release");
    host->clear_faults();
    EXPECT_EQ(finish(held, 20s), IoStatus::reservation_conflict);
    EXPECT_EQ(write(0, older), IoStatus::reservation_conflict);
    EXPECT_EQ(read(0, newer.size()), newer);
}

TEST_F(Claims, AnIdleHolderThatWasThrownOutDoesNotWriteToAFreeDisk) {
    start_both();
    must(stake(*host, {}));
    ASSERT_EQ(write(0, older), IoStatus::ok);
    ASSERT_EQ(write(0, older), IoStatus::ok);
    must(stake(*second, {.takes_over = true}));
    ASSERT_EQ(second_writes(), IoStatus::ok);
    scheduler.run_for(200ms);
    must(give_up(*second));
    for (int i = 0; i < 8; ++i) {
        submit_write(0, older);
    }
    await([&] { return disk().requests_in_flight() == 0; });
    EXPECT_EQ(disk().failed_requests(), 8);
    EXPECT_EQ(read(0, newer.size()), newer);
}

TEST_F(Claims, AHolderThatWasThrownOutDoesNotWriteBehindTheReadThatBringsTheNews) {
    start_both();
    prefer(0);
    must(stake(*host, {}));
    must(stake(*second, {.takes_over = true}));
    ASSERT_EQ(second_writes(), IoStatus::ok);
    must(give_up(*second));
    scheduler.run_for(200ms);
    submit(Operation::read, kMiB, 512);
    EXPECT_EQ(write(0, older), IoStatus::reservation_conflict);
    EXPECT_EQ(read(0, newer.size()), newer);
}

TEST_F(Claims, TakingOverFromASharerLeavesNoMomentInWhichTheTargetAdmitsItsWrite) {
    start_both();
    prefer(0);
    must(stake(*host, {.is_shared = true}));
    ASSERT_EQ(write(0, newer), IoStatus::ok);
    std::optional<Result<void>> taken;
    second->disk().claim().stake(key_of(*second), true, [&](const auto& done) { taken = done; });
    await([&] {
        return commands.back()[1] == to_underlying(scsi::ReserveOutAction::preempt_and_abort);
    });
    scheduler.run_for(2 * link_options.latency);
    target.fault("hold-write");
    submit_write(0, older);
    submit_write(0, older);
    await([&] { return taken.has_value(); });
    must(*taken);
    target.fault("release");
    await([&] { return disk().requests_in_flight() == 0; });
    EXPECT_TRUE(read(0, newer.size()) == newer);
}

TEST_F(Claims, AHolderThatWasThrownOutUnawaresCanTakeTheDiskBack) {
    start_both();
    must(stake(*host, {}));
    must(stake(*second, {.takes_over = true}));
    must(stake(*host, {.takes_over = true}));
    EXPECT_EQ(write(0, older), IoStatus::ok);
}

TEST_F(Claims, APathThatWasTooBusyToRegisterCarriesNoWriteUntilItHas) {
    start_both();
    prefer(1);
    target.fault("busy port 1");
    must(stake(*host, {}));
    target.service->clear_faults();
    EXPECT_EQ(write(0, older), IoStatus::ok);
    scheduler.run_for(1s);
    EXPECT_EQ(write(0, older), IoStatus::ok);
    EXPECT_EQ(commands_via(1), 1);
}

TEST_F(Claims, AnAbortedCommandDoesNotMakeAUsersKeyThisHosts) {
    start_both();
    register_users_key(*second);
    reserve_as_user(*second, mpio::Claim::kType);
    refusals = {{Opcode::persistent_reserve_out,
                 {SenseKey::aborted_command, SenseCode::communication_failure}}};
    EXPECT_TRUE(fails_with(stake(*host, {}), Errc::in_use, "0xa1"));
    EXPECT_EQ(write(0, older), IoStatus::reservation_conflict);
}

TEST_F(Claims, WritesThatWereDelayedUntilTheTakerHasLeftDoNotLand) {
    options.path_timeout = 10s;
    start_both();
    must(stake(*host, {}));
    ASSERT_EQ(write(0, older), IoStatus::ok);
    ASSERT_EQ(write(0, older), IoStatus::ok);
    host->fault_all("hold out");
    for (int i = 0; i < 8; ++i) {
        submit_write(0, older);
    }
    must(stake(*second, {.takes_over = true}));
    ASSERT_EQ(second_writes(), IoStatus::ok);
    must(give_up(*second));
    host->clear_faults();
    await([&] { return disk().requests_in_flight() == 0; });
    EXPECT_EQ(store().peek(0, newer.size()), newer);
}

TEST_F(Claims, AreGivenUpWholeThoughTheHoldingPathIsDead) {
    start_both();
    for (const char* fault : {"down", "cut"}) {
        must(stake(*host, {}));
        host->hcas[0].fault(fault);
        must(give_up(*host));
        EXPECT_TRUE(status().keys.empty()) << fault;
        host->clear_faults();
        await_paths(2);
    }
}

TEST_F(Claims, OutlastARestartOfATargetThatKeepsOnlyWhatItIsAskedTo) {
    target.options.imitation.reservations = Keeping::persist_if_asked;
    start_both();
    must(stake(*host, {}));
    restart_target();
    EXPECT_EQ(write(0, older), IoStatus::ok);
    EXPECT_EQ(second_writes(), IoStatus::reservation_conflict);
}

TEST_F(Claims, AHostWhoseKeyTheTargetForgotStopsWritingUntilItRegisters) {
    target.options.imitation.reservations = Keeping::never_persist;
    start_both();
    must(stake(*host, {}));
    EXPECT_EQ(write(0, older), IoStatus::ok);
    restart_target();
    EXPECT_EQ(write(0, newer), IoStatus::reservation_conflict);
    EXPECT_EQ(read(0, older.size()), older);
    EXPECT_THAT(disk().note(), HasSubstr("does not write"));
    register_users_key(*host);
    EXPECT_EQ(write(0, newer), IoStatus::ok);
}

TEST_F(Claims, WorkOnATargetThatRegistersAndThenReportsAFailure) {
    target.options.imitation.script = [](uint32_t, uint32_t, const srp::Cdb& cdb) {
        const scsi::FixedSense sense =
            scsi::encode({SenseKey::not_ready, SenseCode::communication_failure});
        const bool ignores_old_key =
            cdb[0] == to_underlying(Opcode::persistent_reserve_out) &&
            cdb[1] == to_underlying(scsi::ReserveOutAction::register_and_ignore);
        const target::ScriptedAnswer answer{.sense = {sense.begin(), sense.end()},
                                            .executes = true};
        return ignores_old_key ? std::optional(answer) : std::nullopt;
    };
    start_both();
    must(stake(*host, {}));
    EXPECT_EQ(second_writes(), IoStatus::reservation_conflict);
    must(give_up(*host));
    EXPECT_TRUE(status().keys.empty());
}

TEST_F(Claims, SayWhenTheDiskHasNoReservations) {
    target.options.imitation.reservations = Keeping::unsupported;
    start();
    EXPECT_TRUE(fails_with(stake(*host, {}), Errc::unsupported));
    EXPECT_EQ(write(0, older), IoStatus::ok);
}

TEST_F(Claims, LeaveAUsersReservationAloneAndDoNotGetAroundIt) {
    start_both();
    register_users_key(*second);
    reserve_as_user(*second, mpio::Claim::kType);
    const mpio::ReservationStatus before = status();
    for (const bool takes_over : {false, true}) {
        EXPECT_TRUE(fails_with(stake(*host, {.takes_over = takes_over}), Errc::in_use, "0xa1"));
    }
    must(stake(*host, {.is_shared = true}));
    EXPECT_EQ(write(0, older), IoStatus::reservation_conflict);
    must(give_up(*host));
    EXPECT_EQ(status().keys, before.keys);
    EXPECT_EQ(status().reservation, before.reservation);
}

TEST_F(Claims, UseAKeyThatTheUserLeftOnThisHostAndLeaveItAsItWas) {
    start_both();
    for (const bool is_reserved : {false, true}) {
        register_users_key(*host);
        if (is_reserved) {
            reserve_as_user(*host, mpio::ReservationType::write_exclusive_all_registrants);
        }
        const mpio::ReservationStatus before = status();
        host.reset();
        start();
        must(stake(*host, {}));
        EXPECT_EQ(status().keys, before.keys);
        EXPECT_TRUE(fails_with(stake(*second, {}), Errc::in_use, "0xa1"));
        must(give_up(*host));
        EXPECT_EQ(status().keys, before.keys);
        EXPECT_EQ(status().reservation, before.reservation);
    }
}

TEST_F(Claims, MakeWayForTheUsersOwnAndReturnWhenThoseGo) {
    start_both();
    must(stake(*host, {}));
    register_users_key(*host);
    reserve_as_user(*host, mpio::ReservationType::exclusive_access_all_registrants);
    EXPECT_THAT(status().keys, testing::ElementsAre(kUsersKey, kUsersKey));
    EXPECT_FALSE(stake(*second, {}));

    must(outcome_of([&](const auto& done) { disk().reservations().unregister(done); }));
    must(outcome_of([&](const auto& done) { disk().claim().renew(done); }));
    EXPECT_TRUE(fails_with(stake(*second, {}), Errc::in_use, "10.0.0.1"));
}

TEST(ClaimKeys, NameTheirHostAndAreNoKeyThatAUserWouldChoose) {
    const srp::PortId id{1, verbs::Guid{2}};
    const ClaimKey v4 = ClaimKey::of(must(IpAddress::parse("192.0.2.7")), id, false);
    const ClaimKey v6 = ClaimKey::of(must(IpAddress::parse("2001:db8::a:b")), id, true);
    // Targets keep them, so a later version must make the same.
    EXPECT_EQ(to_underlying(v4.encode()), 0x54c014c4c0000207);
    EXPECT_EQ(ClaimKey::decode(v4.encode())->holder(), "the host at 192.0.2.7");
    EXPECT_THAT(ClaimKey::decode(v6.encode())->holder(), testing::EndsWith(" a:b"));
    EXPECT_TRUE(ClaimKey::decode(v6.encode())->is_shared);
    EXPECT_FALSE(ClaimKey::decode(kUsersKey));
    EXPECT_FALSE(ClaimKey::decode(scsi::ReservationKey{0x5477696e70617468}));
}

}  // namespace
}  // namespace twinpath::test
