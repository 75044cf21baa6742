#include "test/mpio/stack_test.hpp"

namespace twinpath::test {
namespace {

using mpio::ReservationKey;
using mpio::Reservations;
using mpio::ReservationType;

constexpr ReservationKey kOurs{0xa};
constexpr ReservationKey kTheirs{0xb};
constexpr ReservationType kShared = ReservationType::write_exclusive_all_registrants;
constexpr ReservationType kHeldByOne = ReservationType::write_exclusive_registrants_only;

class Reserve : public StackTest {
protected:
    Reserve() {
        options.policy = mpio::Policy::round_robin;
        start();
        rival = make_host(2);
        await([&] { return rival->active_paths() == 2; });
    }

    Reservations& ours() { return disk().reservations(); }
    Reservations& theirs() { return rival->disk().reservations(); }

    Reservations::Handler keep() {
        answer.reset();
        return [this](const Result<void>& result) { answer = result; };
    }

    Result<void> outcome() {
        await([&] { return answer.has_value(); }, 30s);
        return *answer;
    }

    template <typename Call, typename... Arguments>
    Result<void> run(Reservations& reservations, Call call, Arguments... arguments) {
        (reservations.*call)(arguments..., keep());
        return outcome();
    }

    void take(ReservationType type) {
        must(run(ours(), &Reservations::register_key, kOurs));
        must(run(ours(), &Reservations::reserve, type));
    }

    void be_preempted() {
        must(run(theirs(), &Reservations::register_key, kTheirs));
        must(run(theirs(), &Reservations::preempt, kOurs, kHeldByOne, true));
    }

    mpio::ReservationStatus status() {
        std::optional<mpio::ReservationStatus> read_back;
        theirs().read([&](const auto& result) { read_back = must(result); });
        await([&] { return read_back.has_value(); });
        return *read_back;
    }

    ptrdiff_t registrations_of(ReservationKey key) {
        return std::ranges::count(status().keys, key);
    }

    std::optional<Result<void>> answer;
    std::unique_ptr<SimHost> rival;
};

TEST_F(Reserve, EveryPathOfTheHolderWritesAndNoneOfAnotherHost) {
    for (const ReservationType type : {kShared, kHeldByOne}) {
        take(type);
        EXPECT_EQ(registrations_of(kOurs), 2);
        EXPECT_EQ(status().reservation->type, type);
        for (int path = 0; path < 2; ++path) {
            EXPECT_EQ(write(0, older), IoStatus::ok);
            EXPECT_EQ(write(0, newer, &rival->disk()), IoStatus::reservation_conflict);
        }
        must(run(ours(), &Reservations::release, type));
        EXPECT_EQ(write(0, newer, &rival->disk()), IoStatus::ok);
        must(run(ours(), &Reservations::unregister));
        EXPECT_TRUE(status().keys.empty());
    }
}

TEST_F(Reserve, MisuseIsExplained) {
    EXPECT_TRUE(fails_with(run(ours(), &Reservations::reserve, kShared), Errc::invalid_state,
                           "register one first"));
    EXPECT_TRUE(fails_with(run(ours(), &Reservations::register_key, ReservationKey{}),
                           Errc::invalid_argument));
    take(kHeldByOne);
    EXPECT_TRUE(fails_with(run(ours(), &Reservations::reserve, ReservationType::write_exclusive),
                           Errc::unsupported, "only one path"));
    EXPECT_TRUE(fails_with(run(ours(), &Reservations::release, kShared), Errc::rejected));
    must(run(theirs(), &Reservations::register_key, kTheirs));
    EXPECT_TRUE(
        fails_with(run(theirs(), &Reservations::reserve, kHeldByOne), Errc::permission_denied));
    EXPECT_EQ(must(mpio::parse_reservation_type(mpio::name_of(kShared))), kShared);
    EXPECT_TRUE(fails_with(mpio::parse_reservation_type("mine"), Errc::invalid_argument));
}

TEST_F(Reserve, PathThatWasDownIsRegisteredBeforeItCarriesIo) {
    host->hcas[0].fault("down");
    await_paths(1);
    take(kHeldByOne);
    Workload load(*this, disk());
    host->clear_faults();
    await([&] { return commands_via(0) > 10; });
    expect_clean_end(load);
    EXPECT_EQ(registrations_of(kOurs), 2);

    // The holder is the second path, which these two have to find.
    must(run(ours(), &Reservations::reserve, kHeldByOne));
    must(run(ours(), &Reservations::release, kHeldByOne));
    EXPECT_FALSE(status().reservation);
}

TEST_F(Reserve, OnlyPathKeepsItsKeyAcrossAReconnect) {
    host->hcas[0].fault("down");
    await_paths(1);
    take(kShared);
    target.fault("logout");
    await_paths(0);
    EXPECT_EQ(write(0, older), IoStatus::ok);
    EXPECT_EQ(ours().key(), kOurs);
}

TEST_F(Reserve, PreemptedHostDoesNotRegisterAgainWhenItsPathsReturn) {
    take(kHeldByOne);
    host->fault_all("down");
    const Io& queued = submit_write(0, older);
    be_preempted();
    host->clear_faults();
    EXPECT_EQ(finish(queued), IoStatus::reservation_conflict);
    scheduler.run_for(1s);
    EXPECT_EQ(registrations_of(kOurs), 0);
    EXPECT_THAT(disk().note(), HasSubstr("preempted"));

    must(run(ours(), &Reservations::register_key, kOurs));
    EXPECT_EQ(write(0, older), IoStatus::ok);
    EXPECT_EQ(disk().note(), "");
}

TEST_F(Reserve, PreemptionThatCrossesWithAPathsRegistrationStillHolds) {
    must(run(theirs(), &Reservations::register_key, kTheirs));
    for (Duration after = 0us; after < 3ms; after += link_options.latency) {
        must(run(ours(), &Reservations::unregister));
        must(host->multipath->disable_path("hca0"));
        must(run(ours(), &Reservations::register_key, kOurs));
        must(host->multipath->reinstate_path("hca0"));
        await_paths(2);
        scheduler.run_for(after);
        must(run(theirs(), &Reservations::preempt, kOurs, kHeldByOne, false));
        scheduler.run_for(10ms);
        ASSERT_EQ(registrations_of(kOurs), 0) << after.count();
    }
}

TEST_F(Reserve, PreemptAndAbortStopsAWriteInsideTheTarget) {
    take(kHeldByOne);
    target.fault("hold-write");
    const Io& held = submit_write(0, older);
    scheduler.run_for(1ms);
    be_preempted();
    target.fault("release");
    EXPECT_EQ(finish(held), IoStatus::reservation_conflict);
    EXPECT_EQ(store().peek(0, older.size()), Buffer(older.size()));
    await([&] { return ours().has_lost_key(); });
}

TEST_F(Reserve, ClearRemovesAllKeys) {
    take(kShared);
    must(run(theirs(), &Reservations::register_key, kTheirs));
    must(run(ours(), &Reservations::clear));
    EXPECT_TRUE(status().keys.empty());
    EXPECT_FALSE(ours().has_lost_key());
}

TEST_F(Reserve, KeyOnAPathThatIsDownIsRemovedWhenItReturns) {
    take(kHeldByOne);
    host->hcas[0].fault("down");
    await_paths(1);
    EXPECT_TRUE(fails_with(run(ours(), &Reservations::release, kHeldByOne), Errc::unreachable,
                           "path that is down"));
    EXPECT_TRUE(
        fails_with(run(ours(), &Reservations::unregister), Errc::unreachable, "path that is down"));
    host->clear_faults();
    scheduler.run_for(1s);
    EXPECT_TRUE(status().keys.empty());
}

TEST_F(Reserve, ReservationHeldThroughADeadPathCanBeTakenOverAndReleased) {
    take(kHeldByOne);
    host->hcas[0].fault("down");
    await_paths(1);
    must(run(ours(), &Reservations::preempt, kOurs, kHeldByOne, false));
    must(run(ours(), &Reservations::release, kHeldByOne));
    EXPECT_FALSE(status().reservation);
}

TEST_F(Reserve, ChangeWhoseAnswerIsLostIsFencedAndReadBack) {
    must(run(ours(), &Reservations::register_key, kOurs));
    ours().reserve(kHeldByOne, keep());
    await([&] { return target.status().luns[0].reservation.has_value(); });
    host->hcas[0].fault("cut");
    EXPECT_TRUE(outcome());
    EXPECT_EQ(target.status().counters.fences, 1);
}

TEST_F(Reserve, ChangeThatIsLostIsNotRepeatedAndCannotLandLater) {
    must(run(ours(), &Reservations::register_key, kOurs));
    target.ports[0].fault("hold in");
    EXPECT_TRUE(fails_with(run(ours(), &Reservations::reserve, kShared), Errc::unreachable,
                           "does not show the change"));
    target.ports[0].link->clear();
    scheduler.run_for(1s);
    EXPECT_FALSE(status().reservation);
}

TEST_F(Reserve, OutcomeIsUnknownWhenNoPathIsLeftToAsk) {
    host->fault_all("cut");
    EXPECT_TRUE(fails_with(run(ours(), &Reservations::register_key, kOurs), Errc::timed_out,
                           "outcome unknown"));
    ours().register_key(kOurs, keep());
    host->multipath->shut_down();
    EXPECT_TRUE(fails_with(outcome(), Errc::unreachable, "detached"));
}

}  // namespace
}  // namespace twinpath::test
