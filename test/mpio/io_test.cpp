#include "test/mpio/stack_test.hpp"

namespace twinpath::test {
namespace {

using mpio::Policy;
using target::StoreOperation;

class DiskIo : public StackTest {
protected:
    void start_with(uint64_t size, const target::LunOptions& lun_options) {
        serve(target);
        target.add_lun(0, size, lun_options);
        start();
    }

    void expect_round_trip(uint64_t offset, size_t length) {
        const Buffer data = pattern(length, offset + length);
        ASSERT_EQ(write(offset, data), IoStatus::ok);
        EXPECT_TRUE(same_bytes(store().peek(offset, length), data));
        EXPECT_TRUE(same_bytes(read(offset, length), data));
    }

    // How many of `count` reads, sent one after another, go through hca0.
    uint64_t share_of_first_path(int count) {
        const uint64_t before = commands_via(0);
        for (int i = 0; i < count; ++i) {
            EXPECT_EQ(read(0, 512).size(), 512);
        }
        return commands_via(0) - before;
    }

    // Fails hca0's path, which is preferred, and waits until it is back.
    void bounce_preferred_path() {
        start();
        prefer(0);
        host->hcas[0].fault("down for 10ms");
        await_paths(1);
        await_paths(2);
    }
};

TEST_F(DiskIo, Rule1OnePathForEachHcaAndStillOneDisk) {
    start();
    ASSERT_EQ(host->multipath->disks().size(), 1);
    ASSERT_EQ(disk().paths().size(), 2);
    EXPECT_NE(host->path(0).path->login().nexus, host->path(1).path->login().nexus);
    EXPECT_EQ(host->tree.controllers().size(), 2);
    EXPECT_EQ(target.status().channels.size(), 2);
    EXPECT_EQ(disk().wwid(), "3" + store().wwid().to_string());
    EXPECT_EQ(disk().state(), mpio::DiskState::healthy);
}

TEST_F(DiskIo, CarriesEverySizeOf512ByteBlocks) {
    start();
    for (const size_t length : {512UL, 8 * kKiB, 8 * kKiB + 512, kMiB + 512}) {
        expect_round_trip(512, length);
    }
    expect_round_trip(kDiskSize - 512, 512);
}

TEST_F(DiskIo, Carries4096ByteBlocksAndRefusesLess) {
    start_with(kDiskSize, {.block_size = 4096});
    EXPECT_EQ(disk().geometry().block_size, 4096);
    expect_round_trip(12 * kKiB, 8 * kKiB);
    EXPECT_EQ(write(512, older), IoStatus::invalid_request);
    EXPECT_EQ(write(0, Buffer(512)), IoStatus::invalid_request);
}

TEST_F(DiskIo, ReachesPast2TiB) {
    constexpr uint64_t kTwoTiB = 2048 * kGiB;
    start_with(kTwoTiB + kGiB, {});
    EXPECT_EQ(disk().geometry().size, kTwoTiB + kGiB);
    expect_round_trip(kTwoTiB + 4096, 4096);
    EXPECT_EQ(read(4096, 4096), Buffer(4096));
}

TEST_F(DiskIo, RefusesRequestsPastTheEndAndWritesToAReadOnlyLun) {
    start_with(kDiskSize, {.read_only = true});
    EXPECT_EQ(finish(submit(Operation::read, kDiskSize - 512, 1024)), IoStatus::invalid_request);
    EXPECT_EQ(finish(submit(Operation::read, UINT64_MAX - 511, 1024)), IoStatus::invalid_request);
    EXPECT_EQ(write(0, older), IoStatus::read_only);
}

TEST_F(DiskIo, ForceUnitAccessAndFlushReachTheStore) {
    start();
    store().seen.clear();
    Io& durable = submit_write(0, older);
    durable.force_unit_access = true;
    EXPECT_EQ(finish(durable), IoStatus::ok);
    EXPECT_EQ(write(0, newer), IoStatus::ok);
    EXPECT_EQ(flush(), IoStatus::ok);
    const std::vector<TestStore::Seen> expected{
        {StoreOperation::write, true}, {StoreOperation::write}, {StoreOperation::flush}};
    EXPECT_EQ(store().seen, expected);
}

TEST_F(DiskIo, TrimAndWriteZeroesClearExactlyTheirRange) {
    start();
    Buffer expected = older;
    std::fill_n(expected.begin() + 1024, 2048, std::byte{0});
    for (const auto& [operation, in_store] :
         {std::pair{Operation::trim, StoreOperation::discard},
          std::pair{Operation::write_zeroes, StoreOperation::zero}}) {
        ASSERT_EQ(write(0, older), IoStatus::ok);
        EXPECT_EQ(finish(submit(operation, 1024, 2048)), IoStatus::ok);
        EXPECT_EQ(store().seen.back().operation, in_store);
        EXPECT_EQ(read(0, older.size()), expected);
    }
}

TEST_F(DiskIo, IndirectDescriptorsCarryData) {
    options.session.max_segment = 1000;
    start();
    expect_round_trip(0, 600 * kKiB);
}

TEST_F(DiskIo, SmallWritesNeedNoMappingUnlessAResetMustStopThem) {
    for (const FenceMethod method : {FenceMethod::relogin, FenceMethod::reset}) {
        host.reset();
        options.fence = method;
        start();
        target.fault("hold-write for 1ms");
        const Io& io = submit_write(0, older);
        await([&] { return target.status().held_writes == 1; });
        EXPECT_EQ(host->live_mappings(), method == FenceMethod::reset ? 1 : 0);
        EXPECT_EQ(finish(io), IoStatus::ok);
    }
}

TEST_F(DiskIo, DeviceErrorsGoToTheCallerAndBlameNoPath) {
    start();
    store().failure = target::StoreResult::no_space;
    EXPECT_EQ(write(0, older), IoStatus::no_space);
    store().failure = target::StoreResult::io_error;
    EXPECT_EQ(write(0, older), IoStatus::device_error);
    store().failure.reset();
    target.fault("busy for 100ms");
    EXPECT_EQ(write(0, older), IoStatus::ok);
    target.fault("busy");
    EXPECT_EQ(finish(submit_write(0, older), 125s), IoStatus::device_error);
    EXPECT_EQ(target.status().counters.logins, 2);
}

TEST_F(DiskIo, TwoCreditsReturnedOnlyByRequestAreNeverOverspent) {
    target.options.limits.request_limit = 2;
    target.options.credits_only_by_request = true;
    start();
    Workload load(*this, disk(), {.depth = 8});
    await([&] { return load.completed > 200; });
    expect_clean_end(load);
    EXPECT_EQ(target.status().counters.protocol_errors, 0);
    EXPECT_EQ(target.status().counters.logins, 2);
}

TEST_F(DiskIo, LargeRequestsAreSplitAgainForAPathWithLowerLimits) {
    options.session.channel.max_iu = 1024;
    options.session.max_segment = 16 * kKiB;
    target.port_limits[1] = {
        .max_initiator_iu = 1024, .immediate_data = false, .max_transfer = 64 * kKiB};
    start();
    prefer(0);
    const Buffer data = pattern(8 * kMiB, 1);
    const Io& io = submit_write(0, data);
    scheduler.run_for(1ms);
    host->hcas[0].fault("cut");
    EXPECT_EQ(finish(io), IoStatus::ok);
    EXPECT_GT(commands_via(1), 64);
    EXPECT_TRUE(same_bytes(read(0, data.size()), data));
}

TEST_F(DiskIo, LunsComeGrowAndGoUnderLoadWithNoNewLogin) {
    for (const bool by_async_event : {false, true}) {
        host.reset();
        target.stores.erase(1);
        target.options.announce_by_async_event = by_async_event;
        serve(target);
        start();
        Workload load(*this, disk());
        scheduler.run_for(2ms);
        target.add_lun(1, kMiB);
        await([&] { return host->multipath->disks().size() == 2; });
        mpio::Disk& added = host->disk(1);
        EXPECT_EQ(write(0, older, &added), IoStatus::ok);

        must(target.service->resize_lun(0, store().size() + kMiB));
        await([&] { return disk().geometry().size == store().size(); }, 1s);
        must(target.service->remove_lun(1));
        await([&] { return added.state() == mpio::DiskState::queueing; }, 1s);
        EXPECT_THAT(added.paths()[0]->problem, HasSubstr("no longer has LUN 1"));
        expect_clean_end(load);
        EXPECT_EQ(target.status().counters.logins, 2);
    }
}

TEST_F(DiskIo, SixtyFourDisksWorkOnFourPathsEach) {
    for (uint32_t lun = 0; lun < 64; ++lun) {
        target.add_lun(lun, kMiB);
    }
    start();
    for (size_t hca = 0; hca < 2; ++hca) {
        must(host->discovery.add_portal(host->tree.hcas()[hca], target.ports[1 - hca].portal()));
    }
    await_paths(4);
    ASSERT_EQ(host->multipath->disks().size(), 64);
    host->hcas[0].fault("cut");
    for (uint32_t lun = 0; lun < 64; ++lun) {
        EXPECT_EQ(host->disk(lun).paths().size(), 4);
        submit_write(0, pattern(512, lun), &host->disk(lun));
    }
    for (uint32_t lun = 0; lun < 64; ++lun) {
        EXPECT_EQ(finish(ios[lun]), IoStatus::ok);
        EXPECT_EQ(target.stores[lun]->peek(0, 512), pattern(512, lun));
    }
}

TEST_F(DiskIo, ADeadTargetDoesNotDisturbAnother) {
    SimTarget other = make_target(1);
    other.add_lun(0, kMiB);
    serve(other);
    start();
    must(host->discovery.add_portal(host->tree.hcas()[0], other.ports[0].portal()));
    await_paths(3);
    EXPECT_EQ(write(0, older, &host->disk(1)), IoStatus::ok);
    EXPECT_EQ(other.stores[0]->peek(0, older.size()), older);

    other.ports[0].fault("cut");
    const Io& stuck = submit_write(0, newer, &host->disk(1));
    Workload load(*this, disk(), {.max_pause = 100ms});
    scheduler.run_for(2s);
    // The other target's answers are no evidence against this path.
    EXPECT_EQ(host->active_paths(), 3);
    expect_clean_end(load);
    EXPECT_LT(load.longest, 5ms);
    other.ports[0].link->clear();
    EXPECT_EQ(finish(stuck), IoStatus::ok);
}

TEST_F(DiskIo, SlowDisksLeaveTagsForAnotherOnTheSamePaths) {
    for (uint32_t lun = 0; lun < 3; ++lun) {
        target.add_lun(lun, kMiB);
    }
    start();
    target.fault("slow 1s lun 1");
    target.fault("slow 1s lun 2");
    for (size_t i = 0; i < 600; ++i) {
        submit(Operation::read, 0, 512, &host->disk(1 + i % 2));
    }
    scheduler.run_for(10ms);
    Workload load(*this, disk());
    await([&] { return load.completed > 100; });
    expect_clean_end(load);
    EXPECT_LT(load.longest, 5ms);
}

TEST_F(DiskIo, ABusyDiskDoesNotKeepAPathFromTheOthers) {
    target.add_lun(0, kMiB);
    target.add_lun(1, kMiB);
    serve(target);
    target.fault("busy lun 1 for 30s");
    start();
    EXPECT_EQ(write(0, older), IoStatus::ok);
    await([&] { return host->multipath->disks().size() == 2; }, 35s);
    EXPECT_EQ(target.status().counters.logins, 2);
}

using Policies = DiskIo;

TEST_F(Policies, RoundRobinAlternates) {
    options.policy = Policy::round_robin;
    start();
    EXPECT_EQ(share_of_first_path(20), 10);
}

TEST_F(Policies, FailoverKeepsToOnePath) {
    options.policy = Policy::failover;
    start();
    EXPECT_EQ(share_of_first_path(20), 20);
    prefer(1);
    EXPECT_EQ(share_of_first_path(20), 0);
}

TEST_F(Policies, WeightedFollowsTheWeights) {
    options.policy = Policy::weighted;
    start();
    host->multipath->set_path_settings(host->path(0).path->id(), {.weight = 3});
    EXPECT_EQ(share_of_first_path(40), 30);
}

TEST_F(Policies, LeastQueueCountsCommandsAndLeastBytesCountsBytes) {
    start();
    target.fault("slow 10ms");
    for (const auto& [policy, fewest] :
         {std::pair{Policy::least_queue, 3U}, std::pair{Policy::least_bytes, 1U}}) {
        host->multipath->set_policy(policy);
        submit(Operation::read, 0, 64 * kKiB);
        for (int i = 0; i < 5; ++i) {
            submit(Operation::read, 0, 512);
        }
        scheduler.run_for(1ms);
        const mpio::DiskPaths& paths = disk().paths();
        EXPECT_EQ(std::min(paths[0]->commands_in_flight, paths[1]->commands_in_flight), fewest);
        await([&] { return disk().requests_in_flight() == 0; });
    }
}

TEST_F(Policies, ServiceTimeShunsASlowPathUntilItRecovers) {
    start();
    host->hcas[0].fault("delay 1ms");
    EXPECT_LT(share_of_first_path(200), 10);
    host->clear_faults();
    host->hcas[1].fault("delay 1ms");
    share_of_first_path(200);
    EXPECT_GT(share_of_first_path(200), 190);
}

TEST_F(Policies, ChangeUnderLoad) {
    start();
    Workload load(*this, disk(), {.depth = 8});
    for (const char* name :
         {"round-robin", "least-queue", "least-bytes", "weighted", "failover", "service-time"}) {
        host->multipath->set_policy(must(mpio::parse_policy(name)));
        EXPECT_EQ(name_of(host->multipath->options().policy), name);
        scheduler.run_for(3ms);
    }
    expect_clean_end(load);
    EXPECT_TRUE(fails_with(mpio::parse_policy("fast"), Errc::invalid_argument, "round-robin"));
}

TEST_F(Policies, ImmediateFailbackUsesAPathAsSoonAsItIsBack) {
    bounce_preferred_path();
    EXPECT_EQ(share_of_first_path(4), 4);
}

TEST_F(Policies, DelayedFailbackWaits) {
    options.failback_delay = 5s;
    bounce_preferred_path();
    scheduler.run_for(4900ms);
    EXPECT_EQ(share_of_first_path(4), 0);
    scheduler.run_for(100ms);
    EXPECT_EQ(share_of_first_path(4), 4);
}

TEST_F(Policies, ManualFailbackKeepsAPathAsALastResortUntilItIsReinstated) {
    options.failback_delay.reset();
    bounce_preferred_path();
    scheduler.run_for(100s);
    EXPECT_EQ(share_of_first_path(4), 0);
    must(host->multipath->disable_path("hca1"));
    EXPECT_EQ(share_of_first_path(4), 4);
    must(host->multipath->reinstate_path("hca1"));
    await_paths(2);
    EXPECT_EQ(share_of_first_path(4), 0);
    must(host->multipath->reinstate_path("hca0"));
    EXPECT_EQ(share_of_first_path(4), 4);
    EXPECT_TRUE(fails_with(host->multipath->reinstate_path("hca9"), Errc::not_found));
}

}  // namespace
}  // namespace twinpath::test
