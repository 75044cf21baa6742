#include "test/mpio/stack_test.hpp"

namespace twinpath::test {
namespace {

using mpio::DiskState;
using WriteCache = target::Imitation::WriteCache;

// hca0 reaches `target` and hca1 `other`, whose LUN 0 has the same WWID.
class TwoTargets : public StackTest {
protected:
    TwoTargets() {
        options.policy = mpio::Policy::round_robin;
        target.add_lun(0, kDiskSize);
        clone(kDiskSize);
    }

    void clone(uint64_t size) {
        other.next_wwid_seed = 0;
        other.add_lun(0, size);
    }

    void make_array() {
        other.stores = target.stores;
        imitate_linux(target, WriteCache::with_fua);
        imitate_linux(other, WriteCache::with_fua);
        target.options.imitation.remote_groups = {{.group = 7, .relative_ports = {11, 12}}};
        other.options.imitation.first_port_group = 7;
        other.options.imitation.first_relative_port = 11;
        other.options.imitation.remote_groups = {{.group = 0, .relative_ports = {1, 2}}};
    }

    void declare_one() { options.disks.push_back({.name = "0", .is_one_medium = true}); }

    void attach() {
        serve(target);
        serve(other);
        attach_host();
    }

    void attach_host() {
        host = World::make_host(make_hcas(2, 1), options, &ledger);
        plug_in(*host, 0);
        await_paths(1);
        host->plug_in(1, {&other.ports[1], 1});
        await_paths(2);
        ASSERT_EQ(host->multipath->disks().size(), options.defers_disks ? 0 : 1);
    }

    void expect_second_stays_out(const std::string& reason) {
        for (int turn = 0; turn < 4; ++turn) {
            EXPECT_EQ(write(0, older), IoStatus::ok);
        }
        EXPECT_EQ(commands_via(1), 0);
        EXPECT_EQ(disk().state(), DiskState::degraded);
        EXPECT_THAT(disk().paths()[1]->problem, HasSubstr(reason));
    }

    void expect_both_carry_io() {
        for (int turn = 0; turn < 4; ++turn) {
            EXPECT_EQ(write(0, older), IoStatus::ok);
        }
        EXPECT_EQ(commands_via(1), 2);
        EXPECT_EQ(disk().state(), DiskState::healthy);
    }

    SimTarget other = make_target(1);
};

TEST_F(TwoTargets, ClonesStayApartAndStatusSaysHowToDeclareThemOne) {
    attach();
    expect_second_stays_out("--disk-settings " + disk().wwid() + ",one-medium");
    EXPECT_EQ(disk().fence().method(), FenceMethod::relogin);
}

TEST_F(TwoTargets, ClonesWithOneGuidStayApart) {
    other.options.guid = target.options.guid;
    attach();
    expect_second_stays_out("another target");
}

TEST_F(TwoTargets, ClonesOfLinuxStayApartThoughTheyListTheSamePorts) {
    imitate_linux(target, WriteCache::off);
    imitate_linux(other, WriteCache::off);
    attach();
    expect_second_stays_out("another target");
}

TEST_F(TwoTargets, ACloneThatHidesItsSizeForAWhileLeavesNothingToFence) {
    imitate_linux(target, WriteCache::off);
    imitate_linux(other, WriteCache::off);
    other.options.guid = target.options.guid;
    clone(kDiskSize / 2);
    attach();
    other.fault("alua transitioning");
    kill_host();
    attach_host();
    ASSERT_TRUE(disk().paths()[1]->reaches_disk());
    ASSERT_EQ(write(0, older), IoStatus::ok);
    EXPECT_THAT(ledger.entries.at(disk().paths()[1]->path().login().nexus).wwids,
                testing::IsEmpty());
}

TEST_F(TwoTargets, ACloneDoesNotStepInWhenTheOriginalDies) {
    other.options.guid = target.options.guid;
    attach();
    target.service.reset();
    serve(other);
    const Io& queued = submit_write(0, older);
    scheduler.run_for(20s);
    EXPECT_FALSE(queued.status);
    serve(target);
    EXPECT_EQ(finish(queued), IoStatus::ok);
    EXPECT_EQ(other.stores[0]->peek(0, older.size()), Buffer(older.size()));
}

TEST_F(TwoTargets, ACloneThatTakesOverAKnownPortalStaysOutForGood) {
    start();
    other.options.guid = target.options.guid;
    other.ports = {target.ports[1]};
    target.ports.pop_back();
    host->hcas[1].fault("down");
    serve(target);
    serve(other);
    ASSERT_EQ(write(0, older), IoStatus::ok);
    host->clear_faults();
    await_paths(2);
    scheduler.run_for(5s);
    expect_second_stays_out("another target");

    host->hcas[0].fault("down");
    const Io& queued = submit_write(0, newer);
    scheduler.run_for(5s);
    EXPECT_FALSE(queued.status);
}

TEST_F(TwoTargets, DifferentSizesAreNeverOneDiskEvenIfDeclared) {
    declare_one();
    for (const uint64_t size : {kDiskSize / 2, kDiskSize * 2}) {
        host.reset();
        other.service.reset();
        clone(size);
        attach();
        scheduler.run_for(5s);
        expect_second_stays_out("bytes here");
        EXPECT_EQ(disk().geometry().size, kDiskSize);
    }
}

TEST_F(TwoTargets, ALargerCopyThatHidesItsSizeForAWhileDoesNotPassForTheDiskGrown) {
    declare_one();
    clone(kDiskSize * 2);
    attach();
    other.fault("alua unavailable for 100ms");
    host->multipath->rescan();
    scheduler.run_for(5s);
    expect_second_stays_out("bytes here");
    EXPECT_EQ(disk().geometry().size, kDiskSize);
}

class TwoProcesses : public TwoTargets, public testing::WithParamInterface<bool> {};

TEST_P(TwoProcesses, AfterACrashOnlyTheOneThatHoldsAWriteCanFenceIt) {
    if (GetParam()) {
        options.paths[initiator::path_id("hca0", target.ports[0].portal())].initiator_id =
            srp::PortId{1, verbs::Guid{2}};
    }
    other.stores = target.stores;
    other.options.guid = target.options.guid;
    declare_one();
    attach();
    prefer(0);
    target.fault("hold-write");
    submit_write(0, older);
    await([&] { return target.status().held_writes == 1; });
    kill_host();

    host = World::make_host(make_hcas(2, 1), options, &ledger);
    host->plug_in(1, {&other.ports[1], 1});
    await_paths(1);
    const Io& next = submit_write(0, newer);
    scheduler.run_for(5s);
    EXPECT_FALSE(next.status);
    must(host->discovery.add_portal(host->tree.find_hca("hca1"), target.ports[1].portal()));
    ASSERT_EQ(finish(next), IoStatus::ok);
    target.fault("release");
    scheduler.run_for(100ms);
    EXPECT_EQ(read(0, newer.size()), newer);
}

INSTANTIATE_TEST_SUITE_P(GivenOrDefaultId, TwoProcesses, testing::Bool());

TEST_F(TwoTargets, DeclaredOnesShareTheLoadAndWriteThrough) {
    other.stores = target.stores;
    store().has_volatile_cache = true;
    declare_one();
    attach();
    expect_both_carry_io();
    store().lose_cache();
    EXPECT_EQ(read(0, older.size()), older);
}

TEST_F(TwoTargets, ControllersOfAnArrayJoinByAlua) {
    make_array();
    attach();
    expect_both_carry_io();
    target.ports[0].fault("cut");
    await_paths(1);
    EXPECT_EQ(write(0, newer), IoStatus::ok);
}

TEST_F(TwoTargets, AluaThatOnlyOneSideReportsIsNoEvidence) {
    make_array();
    target.options.imitation.remote_groups.clear();
    attach();
    expect_second_stays_out("another target");
}

class TwoNodes : public TwoTargets, public testing::WithParamInterface<bool> {};

TEST_P(TwoNodes, OnlyTheNodeThatHoldsAWriteCanFenceIt) {
    if (GetParam()) {
        make_array();
    } else {
        other.stores = target.stores;
        other.options.guid = target.options.guid;
        declare_one();
    }
    attach();
    prefer(0);
    target.fault("hold-write");
    const Io& held = submit_write(0, older);
    await([&] { return target.status().held_writes == 1; });
    host->hcas[0].fault("cut");
    scheduler.run_for(10s);
    EXPECT_FALSE(held.status);
    EXPECT_EQ(other.status().luns[0].resets, 0);
    EXPECT_THAT(disk().note(), HasSubstr("no path reaches"));

    must(host->discovery.add_portal(host->tree.find_hca("hca1"), target.ports[1].portal()));
    if (GetParam()) {
        // A drain ends the connection, and waits for the write instead of aborting it.
        await([&] { return !target.status().channels.front().is_open; });
        target.fault("release");
    }
    ASSERT_EQ(finish(held), IoStatus::ok);
    ASSERT_EQ(write(0, newer), IoStatus::ok);
    target.fault("release");
    scheduler.run_for(100ms);
    EXPECT_EQ(read(0, newer.size()), newer);
}

INSTANTIATE_TEST_SUITE_P(ArrayOrDeclared, TwoNodes, testing::Bool());

using OneTarget = StackTest;

TEST_F(OneTarget, LunsWithOneDesignatorAreSeparateDisksOnOnePortalEach) {
    imitate_linux(target, WriteCache::off);
    target.options.imitation.shares_one_designator = true;
    target.add_lun(0, kMiB);
    target.add_lun(1, kMiB);
    start();
    ASSERT_EQ(host->multipath->disks().size(), 2);
    for (const uint32_t lun : {0, 1}) {
        mpio::Disk& each = host->disk(lun);
        EXPECT_THAT(each.wwid(), testing::EndsWith("-lun" + std::to_string(lun)));
        EXPECT_THAT(each.paths()[1]->problem, HasSubstr("no serial number"));
        ASSERT_EQ(write(0, pattern(512, lun), &each), IoStatus::ok);
    }
    for (const uint32_t lun : {0, 1}) {
        EXPECT_EQ(target.stores[lun]->peek(0, 512), pattern(512, lun));
    }
}

TEST_F(OneTarget, ADiskWithoutASerialDoesNotFollowItsDesignatorToAnotherLun) {
    imitate_linux(target, WriteCache::off);
    target.options.imitation.shares_one_designator = true;
    start();
    must(target.service->remove_lun(0));
    const TestStore& stranger = target.add_lun(1, kDiskSize);
    EXPECT_NE(finish(submit_write(0, older), 70s), IoStatus::ok);
    EXPECT_EQ(stranger.peek(0, older.size()), Buffer(older.size()));
}

TEST_F(OneTarget, ALunThatComesBackShorterIsRefusedUntilItIsWhole) {
    start();
    target.next_wwid_seed = 0;
    target.service.reset();
    target.add_lun(0, kDiskSize / 2);
    restart_target();
    const Io& queued = submit_write(0, older);
    scheduler.run_for(5s);
    EXPECT_FALSE(queued.status);
    EXPECT_EQ(disk().state(), DiskState::queueing);
    EXPECT_EQ(disk().geometry().size, kDiskSize);
    EXPECT_THAT(disk().paths()[0]->problem, HasSubstr("restore its size"));

    must(target.service->resize_lun(0, kDiskSize));
    EXPECT_EQ(finish(queued), IoStatus::ok);
}

TEST_F(OneTarget, APathThatFirstComesUpAfterTheLunGrewJoins) {
    target.add_lun(0, kMiB);
    serve(target);
    target.ports[1].fault("cut");
    host = make_host(1);
    await_paths(1);
    must(target.service->resize_lun(0, 2 * kMiB));
    target.ports[1].link->clear();
    await_paths(2);
    await([&] { return disk().state() == DiskState::healthy; });
    EXPECT_EQ(disk().geometry().size, 2 * kMiB);
}

TEST_F(TwoTargets, WhenDeferredTheEarlierPathsCopyIsTheDiskWhicheverAnswersFirst) {
    options.defers_disks = true;
    options.paths[initiator::path_id("hca0", target.ports[0].portal())].place = 1;
    attach();
    host->multipath->form_disks();
    ASSERT_EQ(write(0, older), IoStatus::ok);
    EXPECT_EQ(other.stores[0]->peek(0, older.size()), older);
    EXPECT_EQ(commands_via(0), 0);
}

}  // namespace
}  // namespace twinpath::test
