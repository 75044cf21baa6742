#include "test/mpio/stack_test.hpp"
#include "test/support/results.hpp"

namespace twinpath::test {
namespace {

class Drain : public StackTest {
protected:
    Drain() { imitate_linux(target, target::Imitation::WriteCache::off); }

    void start_checked() {
        start();
        await([&] { return disk().fence().method() == FenceMethod::drain; });
        prefer(0);
    }

    // Of `older`, through hca0.
    const Io& hold_a_write() {
        target.fault("hold-write");
        const Io& io = submit_write(0, older);
        await([&] { return target.status().held_writes == 1; });
        return io;
    }

    void restart_host_with_hca1_alone() {
        kill_host();
        host = make_host(1);
        host->hcas[0].fault("cut");
        await_paths(1);
    }

    void expect_to_wait_for_the_held_write(const Io& io) {
        scheduler.run_for(5s);
        EXPECT_FALSE(io.status);
        target.fault("release");
        EXPECT_EQ(finish(io, 50ms), IoStatus::ok);
        EXPECT_EQ(resets(), 0);
    }

    uint64_t resets() const { return target.status().luns[0].resets; }
};

TEST_F(Drain, MakesACutCostTensOfMillisecondsAndNoReset) {
    options.policy = mpio::Policy::round_robin;
    for (const char* cut : {"cut", "cut in", "cut out"}) {
        SCOPED_TRACE(cut);
        host.reset();
        start();
        Workload load(*this, disk(), {.max_pause = 1ms});
        scheduler.run_for(50ms);
        host->hcas[0].fault(cut);
        await_paths(1);
        expect_clean_end(load);
        EXPECT_LT(load.longest, 60ms);
        EXPECT_EQ(resets(), 0);
    }
}

TEST_F(Drain, AllowsImmediateData) {
    start_checked();
    host->hcas[0].fault("cut");
    submit_write(0, older);
    scheduler.run_for(1ms);
    EXPECT_EQ(host->live_mappings(), 0);
}

TEST_F(Drain, OutlastsTheReplyToTheDisconnectRequest) {
    start_checked();
    const Io& io = hold_a_write();
    host->hcas[0].fault("cut");
    await([&] { return !target.status().channels.front().is_open; });
    expect_to_wait_for_the_held_write(io);
}

TEST_F(Drain, AsksLessOftenAsItGoesOn) {
    start_checked();
    const Io& io = hold_a_write();
    unsigned questions = 0;
    const auto context = must(target.ports[1].device->open_ca({}));
    const auto listener =
        must(context->open_management(verbs::ManagementClass::connection_management,
                                      [&](const IpAddress&, const verbs::Mad&) { ++questions; }));
    host->hcas[0].fault("cut");
    await([&] { return questions > 0; });
    scheduler.run_for(150ms);
    EXPECT_THAT(questions, testing::AllOf(testing::Ge(10), testing::Le(20)));
    expect_to_wait_for_the_held_write(io);
}

TEST_F(Drain, GoesBeforeTheNextLoginButNotForLong) {
    start_checked();
    const Io& io = hold_a_write();
    host->path(0).path->fail({Errc::timed_out, "as if it had been cut"});
    const Duration absence = time_until([&] { return host->active_paths() == 2; });
    EXPECT_GT(absence, 250ms);
    EXPECT_LT(absence, 350ms);
    expect_to_wait_for_the_held_write(io);
}

TEST_F(Drain, IsNotProvedByANewLoginOfTheSamePath) {
    start_checked();
    const Io& io = hold_a_write();
    host->fault_all("down for 10ms");
    expect_to_wait_for_the_held_write(io);
}

TEST_F(Drain, EndsAWriteThatIsStillInTheNetwork) {
    start_checked();
    target.ports[0].fault("hold in");
    EXPECT_EQ(finish(submit_write(0, older), 100ms), IoStatus::ok);
    EXPECT_EQ(write(0, newer), IoStatus::ok);
    target.ports[0].link->clear();
    await_paths(2);
    EXPECT_EQ(read(0, newer.size()), newer);
    EXPECT_EQ(resets(), 0);
}

TEST_F(Drain, FencesAKilledHostThroughAnotherPort) {
    start_checked();
    hold_a_write();
    restart_host_with_hca1_alone();
    expect_to_wait_for_the_held_write(submit_write(0, newer));
    EXPECT_EQ(read(0, newer.size()), newer);
}

TEST_F(Drain, ThatAKillInterruptsIsTakenUpAgain) {
    start_checked();
    hold_a_write();
    // The path's next connection must not displace the one in doubt from the ledger.
    host->hcas[0].fault("down for 10ms");
    await([&] { return host->path(0).path->login_count() == 2 && host->active_paths() == 2; });
    for (int kill = 0; kill < 2; ++kill) {
        kill_host();
        start();
    }
    expect_to_wait_for_the_held_write(submit_write(0, newer));
    EXPECT_EQ(read(0, newer.size()), newer);
}

TEST_F(Drain, YieldsToAResetIfTheLedgerNamesNoConnection) {
    start_checked();
    hold_a_write();
    for (auto& [nexus, entry] : ledger.entries) {
        entry.login.connections.clear();
    }
    restart_host_with_hca1_alone();
    EXPECT_EQ(write(0, newer), IoStatus::ok);
    EXPECT_EQ(resets(), 1);
}

TEST_F(Drain, IsNotTrustedWhereEveryRequestIsAnsweredWhateverTheLoss) {
    target.options.imitation.keeps_connections_until_drained = false;
    start();
    host->fault_all("loss 10%");
    for (int login = 0; login < 20; ++login) {
        target.fault("logout");
        await_paths(0);
        await([&] { return host->active_paths() == 2; }, 60s);
        await([&] { return host->path(0).drain != mpio::DrainReach::unchecked; });
        EXPECT_EQ(host->path(0).drain, mpio::DrainReach::nowhere);
    }
}

TEST_F(Drain, IsNotTrustedThroughAPortThatNeverKnewTheConnection) {
    target.ports.clear();
    target.ports = {make_hca(0, 100), make_hca(1, 100)};
    start();
    scheduler.run_for(50ms);
    EXPECT_EQ(host->path(0).drain, mpio::DrainReach::own_portal);
    EXPECT_EQ(disk().fence().method(), FenceMethod::reset);
    prefer(0);
    const Io& io = hold_a_write();
    host->hcas[0].fault("cut");
    EXPECT_EQ(finish(io), IoStatus::ok);
    EXPECT_EQ(resets(), 1);
}

TEST_F(Drain, WhenInsistedOnRulesOutATargetWithoutIt) {
    options.fence = FenceMethod::drain;
    target.options.imitation.keeps_connections_until_drained = false;
    start();
    scheduler.run_for(50ms);
    EXPECT_THAT(disk().paths()[0]->problem, HasSubstr("cannot fence by drain"));
    EXPECT_EQ(disk().state(), mpio::DiskState::queueing);
}

TEST_F(Drain, WhenInsistedOnLeavesToAReloginWhatOnlyThatCanFence) {
    target.options.fencing = true;
    start();
    prefer(0);
    hold_a_write();
    options.fence = FenceMethod::drain;
    restart_host_with_hca1_alone();
    EXPECT_EQ(write(0, newer), IoStatus::ok);
    EXPECT_EQ(target.status().held_writes, 0);
}

TEST_F(Drain, ThatAnotherLunHoldsUpYieldsToAResetOfTheHealthyOne) {
    target.add_lun(0, kMiB);
    TestStore& hung = target.add_lun(1, kMiB);
    start_checked();
    hung.holds = true;
    const Io& stuck = submit_write(0, older, &host->disk(1));
    scheduler.run_for(3s);
    host->hcas[0].fault("cut");
    EXPECT_EQ(finish(submit_write(0, newer), 2500ms), IoStatus::ok);
    EXPECT_EQ(target.status().luns[1].resets, 0);
    hung.release();
    EXPECT_EQ(finish(stuck), IoStatus::ok);
}

TEST_F(Drain, IsNotNeededForAWriteWhoseDataNeverLeft) {
    options.fence = FenceMethod::reset;
    start();
    prefer(0);
    host->hcas[0].fault("cut in");
    EXPECT_EQ(write(0, older), IoStatus::ok);
    EXPECT_EQ(host->path(0).failures, 1);
    EXPECT_EQ(resets(), 0);
}

}  // namespace
}  // namespace twinpath::test
