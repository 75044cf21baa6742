#include "test/mpio/stack_test.hpp"

namespace twinpath::test {
namespace {

using initiator::Outcome;
using mpio::DiskState;
using scsi::AccessState;

class Failover : public StackTest {
protected:
    Duration time_to_notice() {
        return time_until([&] { return !host->path(0).path->is_active(); });
    }

    void set_access(uint32_t port, AccessState state, Duration transition = {}) {
        must(target.service->set_access_state(std::nullopt, port, state, transition));
    }

    void expect_no_path_failure() {
        EXPECT_EQ(host->path(0).failures + host->path(1).failures, 0);
        EXPECT_EQ(target.status().counters.logins, 2);
    }

    // How long hca0's path is held out for, the next time that it is.
    Duration next_hold_out() {
        const auto is_held_out = [&] { return host->path(0).is_held_out(scheduler.now()); };
        await([&] { return !is_held_out(); }, 60s);
        await(is_held_out);
        return host->path(0).held_out_until - scheduler.now();
    }
};

TEST_F(Failover, Rule2ARetryMapsAfreshOnlyAfterTheOldMappingIsGone) {
    start();
    prefer(0);
    host->hcas[0].fault("cut");
    const Io& io = submit(Operation::read, 0, 4096);
    std::vector<size_t> mapped_on;
    await([&] {
        for (size_t hca = 0; hca < 2; ++hca) {
            if (host->tree.hcas()[hca]->dma_adapter().address_of(io.data)) {
                mapped_on.push_back(hca);
            }
        }
        EXPECT_LE(host->live_mappings(), 1);
        return io.status.has_value();
    });
    EXPECT_EQ(io.status, IoStatus::ok);
    EXPECT_TRUE(std::ranges::is_sorted(mapped_on));
    EXPECT_EQ(mapped_on.front(), 0);
    EXPECT_EQ(mapped_on.back(), 1);
}

TEST_F(Failover, Rule3APathReportsALostCommandAndNeverSendsItAgain) {
    struct Flush final : initiator::Command {
        void on_finished(const Outcome& outcome) override { outcomes.push_back(outcome.kind); }
        std::vector<Outcome::Kind> outcomes;
    } command;
    command.cdb = scsi::synchronize_cache();
    start();
    host->hcas[0].fault("cut for 100ms");
    host->path(0).path->submit(command);
    await_paths(1);
    await_paths(2);
    scheduler.run_for(1s);
    EXPECT_EQ(command.outcomes, std::vector{Outcome::Kind::lost});
    EXPECT_EQ(target.status().luns[0].io.flushes, 0);
}

TEST_F(Failover, Rule5LateDataDoesNotTouchTheBufferOfACompletedRequest) {
    start();
    prefer(0);
    ASSERT_EQ(write(0, older), IoStatus::ok);
    host->hcas[0].fault("hold in");
    Io& io = submit(Operation::read, 0, older.size());
    EXPECT_EQ(finish(io), IoStatus::ok);
    EXPECT_EQ(io.data, older);
    copy_bytes(newer, io.data);
    host->clear_faults();
    await_paths(2);
    EXPECT_EQ(io.data, newer);
}

TEST_F(Failover, Rule5HundredsOfReconnectsCompleteEachRequestOnceAndLeakNothing) {
    options.session.channel.queue_depth = 8;
    start();
    const verbs::DeviceUsage baseline = host->hcas[0].device->usage();
    const verbs::DeviceUsage target_baseline = target.ports[0].device->usage();
    Workload load(*this, disk(), {.max_pause = 10ms});
    host->fault_all("loss 5% in");
    for (size_t round = 0; round < 200; ++round) {
        const std::string hca = host->tree.hcas()[round % 2]->name;
        must(host->multipath->disable_path(hca));
        must(host->multipath->reinstate_path(hca));
        await_paths(2);
    }
    host->clear_faults();
    expect_clean_end(load);
    scheduler.run_for(70s);
    EXPECT_EQ(host->hcas[0].device->usage(), baseline);
    EXPECT_EQ(target.ports[0].device->usage().queue_pairs, target_baseline.queue_pairs);
}

TEST_F(Failover, SilentCutUnderLoadStallsIoForLessThan50ms) {
    options.policy = mpio::Policy::round_robin;
    for (const char* cut : {"cut", "cut in", "cut out"}) {
        SCOPED_TRACE(cut);
        host.reset();
        start();
        Workload load(*this, disk(), {.max_sectors = 512, .max_pause = 1ms});
        scheduler.run_for(5ms);
        host->hcas[0].fault(cut);
        EXPECT_LT(time_to_notice(), 50ms);
        expect_clean_end(load);
        EXPECT_LT(load.longest, 50ms);
        EXPECT_EQ(host->path(1).failures, 0);
    }
}

TEST_F(Failover, CutBetweenAcknowledgementAndResponseIsNoticedWithin50ms) {
    start();
    prefer(0);
    target.fault("slow 10ms port 0");
    const Io& io = submit_write(0, older);
    scheduler.run_for(1ms);
    ASSERT_FALSE(host->path(0).path->session().channel().silent_since());
    host->hcas[0].fault("cut");
    EXPECT_EQ(finish(io, 50ms), IoStatus::ok);
}

TEST_F(Failover, CutOfAnIdlePathIsNoticedByTheKeepAliveOrTheFirstRequest) {
    start();
    prefer(0);
    scheduler.run_for(100ms);
    host->hcas[0].fault("cut for 2s");
    EXPECT_LT(time_to_notice(), 1050ms);
    EXPECT_THAT(host->path(0).path->last_error()->message, HasSubstr("another path answered"));
    await_paths(2);
    host->hcas[0].fault("cut");
    EXPECT_EQ(finish(submit_write(0, older), 50ms), IoStatus::ok);
}

TEST_F(Failover, PortThatIsReportedDownIsLeftAtOnce) {
    start();
    Workload load(*this, disk());
    scheduler.run_for(5ms);
    host->hcas[0].fault("down");
    expect_clean_end(load);
    EXPECT_LT(load.longest, 5ms);
    EXPECT_EQ(disk().state(), DiskState::degraded);
}

TEST_F(Failover, StalledHostFailsNoPath) {
    start();
    Workload load(*this, disk());
    for (const Duration stall : {40ms, 3000ms, 40000ms}) {
        scheduler.run_for(1150us);
        scheduler.stall_for(stall);
    }
    scheduler.run_for(10ms);
    expect_clean_end(load);
    expect_no_path_failure();
}

TEST_F(Failover, FrozenTargetFailsNoPathAndALongFreezeNoRequest) {
    start();
    Workload load(*this, disk(), {.max_pause = 50ms});
    for (const SimHca& port : target.ports) {
        port.fault("hold for 3s");
    }
    scheduler.run_for(3200ms);
    expect_no_path_failure();
    for (const SimHca& port : target.ports) {
        port.fault("hold for 8s");
    }
    scheduler.run_for(9s);
    expect_clean_end(load);
}

TEST_F(Failover, PathThatStaysDeadNeverDisturbsTheGoodOne) {
    start();
    host->hcas[0].fault("cut");
    await_paths(1);
    Workload load(*this, disk(), {.max_pause = 200ms});
    scheduler.run_for(60s);
    expect_clean_end(load);
    EXPECT_LT(load.longest, 2ms);
    EXPECT_EQ(host->path(1).path->login_count(), 1);
    EXPECT_EQ(target.status().luns[0].resets, 0);
}

TEST_F(Failover, DiskAppearsAtOnceThoughOnePathDoesNotAnswer) {
    target.add_lun(0, kDiskSize);
    serve(target);
    target.ports[0].fault("cut for 5s");
    host = make_host(1);
    EXPECT_LT(time_until([&] { return !host->multipath->disks().empty(); }), 10ms);
    EXPECT_EQ(write(0, older), IoStatus::ok);
    await([&] { return disk().paths().size() == 2; }, 6s);
}

TEST_F(Failover, FlappingPathIsHeldOutForLongerEachTime) {
    start();
    host->hcas[0].fault("flap 200ms");
    await([&] { return host->path(0).failures == 5 && host->path(0).path->is_active(); });
    EXPECT_EQ(host->path(0).held_out_until - scheduler.now(), 8s);
    host->clear_faults();
    EXPECT_EQ(write(0, older), IoStatus::ok);
    EXPECT_EQ(commands_via(0), 0);
}

TEST_F(Failover, LossyPathThatNeverFailsIsHeldOutForLongerEachTime) {
    options.policy = mpio::Policy::round_robin;
    options.path_timeout = 2s;
    start();
    host->hcas[0].fault("loss 10%");
    Workload load(*this, disk(), {.max_pause = 40ms});
    EXPECT_EQ(next_hold_out(), 1s);
    EXPECT_EQ(next_hold_out(), 2s);
    const uint64_t before = commands_via(0);
    scheduler.run_for(1s);
    EXPECT_LE(commands_via(0), before + 4);
    expect_clean_end(load);
    expect_no_path_failure();
}

TEST_F(Failover, SlowLinkThatKeepsDeliveringIsNotTakenForDead) {
    start();
    prefer(0);
    host->hcas[0].fault("bandwidth 10M");
    for (int round = 0; round < 3; ++round) {
        const Io& first = submit(Operation::read, 0, kMiB);
        scheduler.run_for(5ms);
        EXPECT_EQ(read(kMiB, kMiB).size(), kMiB);
        EXPECT_EQ(finish(first), IoStatus::ok);
    }
    EXPECT_EQ(commands_via(0), 6);
    expect_no_path_failure();
}

TEST_F(Failover, OnePercentLossOnBothPathsFailsNothing) {
    start();
    host->fault_all("loss 1%");
    Workload load(*this, disk(), {.max_pause = 10ms});
    scheduler.run_for(3s);
    expect_clean_end(load);
    expect_no_path_failure();
}

TEST_F(Failover, PathThatLosesLargePacketsNamesTheMtuAndStepsDown) {
    for (const char* fault : {"drop-large 1500", "drop-large 1500 in", "drop-large 1500 out"}) {
        SCOPED_TRACE(fault);
        host.reset();
        start();
        initiator::Path& path = *host->path(0).path;
        host->hcas[0].fault(fault);
        target.fault("logout port 0");
        await([&] {
            return path.last_error() && path.last_error()->message.starts_with("MTU mismatch");
        });
        await_paths(2);
        EXPECT_EQ(path.session().channel().queue_pair_status().mtu, verbs::Mtu::b1024);
        prefer(0);
        EXPECT_EQ(write(0, older), IoStatus::ok);
        EXPECT_EQ(read(0, older.size()), older);
    }
}

TEST_F(Failover, LunListThatNeedsLargePacketsAlsoStepsTheMtuDown) {
    constexpr uint16_t kLuns = 250;
    for (uint16_t lun = 0; lun < kLuns; ++lun) {
        target.add_lun(lun, 64 * kKiB);
    }
    serve(target);
    start();
    initiator::Path& path = *host->path(0).path;
    host->hcas[0].fault("drop-large 1500 in");
    target.fault("logout port 0");
    await([&] { return path.login_count() > 1 && path.is_active(); });
    EXPECT_EQ(path.session().channel().queue_pair_status().mtu, verbs::Mtu::b1024);
    EXPECT_EQ(path.luns().size(), kLuns);
}

TEST_F(Failover, SlowDiskIsNotMistakenForAnMtuMismatch) {
    target.add_lun(0, kDiskSize);
    serve(target);
    target.fault("slow 3s");
    start();
    expect_no_path_failure();
}

TEST_F(Failover, PathsThatKeepComingBackDoNotExtendARequestsDeadline) {
    options.no_path_timeout = 2s;
    options.session.command_timeout = 1s;
    start();
    target.fault("slow 300ms");
    host->fault_all("flap 700ms");
    // Each login spends most of the time that the link is up in reading the slow disk.
    const Io& io = submit(Operation::read, 0, 512);
    EXPECT_EQ(finish(io, 5s), IoStatus::no_path);
    EXPECT_GE(host->path(0).path->login_count(), 3);
}

TEST_F(Failover, IoWaitsOutAnAluaTransitionAndFollowsTheSwap) {
    start();
    set_access(1, AccessState::standby);
    Workload load(*this, disk(), {.max_pause = 20ms});
    scheduler.run_for(100ms);
    EXPECT_EQ(commands_via(1), 0);
    set_access(0, AccessState::standby, 3s);
    set_access(1, AccessState::optimized, 3s);
    scheduler.run_for(3500ms);
    expect_clean_end(load);
    EXPECT_LT(load.longest, 3200ms);
    EXPECT_GT(commands_via(1), 0);
    EXPECT_EQ(target.status().luns[0].access_states[0], AccessState::standby);
    expect_no_path_failure();
}

TEST_F(Failover, NonOptimizedPortIsUsedOnlyWhenTheOptimizedOneIsGone) {
    start();
    set_access(1, AccessState::non_optimized);
    Workload load(*this, disk(), {.max_pause = 5ms});
    scheduler.run_for(50ms);
    const uint64_t before = commands_via(1);
    scheduler.run_for(50ms);
    EXPECT_EQ(commands_via(1), before);
    host->hcas[0].fault("cut");
    scheduler.run_for(100ms);
    expect_clean_end(load);
    EXPECT_EQ(target.status().luns[0].access_states[1], AccessState::non_optimized);
}

TEST_F(Failover, StandbyPortIsActivatedWhenNoOtherIsLeft) {
    start();
    set_access(1, AccessState::standby);
    host->hcas[0].fault("cut");
    EXPECT_EQ(finish(submit_write(0, older), 500ms), IoStatus::ok);
    EXPECT_EQ(target.status().luns[0].access_states[1], AccessState::optimized);
}

TEST_F(Failover, DiskAppearsOnceAPortWillTellItsCapacity) {
    target.add_lun(0, kDiskSize);
    serve(target);
    target.fault("alua unavailable for 3s");
    start();
    EXPECT_TRUE(host->multipath->disks().empty());
    await([&] { return !host->multipath->disks().empty(); }, 5s);
    EXPECT_EQ(write(0, older), IoStatus::ok);
}

TEST_F(Failover, OutageShorterThanTheNoPathTimeoutFailsNothing) {
    start();
    Workload load(*this, disk(), {.max_pause = 10ms});
    host->fault_all("cut for 55s");
    scheduler.run_for(50s);
    EXPECT_EQ(disk().state(), DiskState::queueing);
    expect_clean_end(load);
}

TEST_F(Failover, LongerOutageFailsIoAtTheStatedTimeAndThenAtOnce) {
    options.no_path_timeout = 20s;
    start();
    host->fault_all("cut");
    const Io& queued = submit_write(0, older);
    const Duration waited = time_until([&] { return queued.status.has_value(); }, 30s);
    EXPECT_EQ(queued.status, IoStatus::no_path);
    EXPECT_GE(waited, 20s);
    EXPECT_LT(waited, 20050ms);
    await([&] { return disk().state() == DiskState::failed; });
    EXPECT_EQ(finish(submit_write(0, older), 1ms), IoStatus::no_path);
    host->clear_faults();
    await_paths(2);
    EXPECT_EQ(write(0, newer), IoStatus::ok);
}

TEST_F(Failover, ShutDownEndsQueuedIoAtOnce) {
    options.no_path_timeout.reset();
    start();
    host->fault_all("cut");
    submit_write(0, older);
    submit(Operation::read, 0, 4 * kMiB);
    scheduler.run_for(200s);
    submit(Operation::flush, 0, 0);
    EXPECT_EQ(disk().requests_in_flight(), 3);
    host->multipath->shut_down();
    for (const Io& io : ios) {
        EXPECT_EQ(io.status, IoStatus::shut_down);
    }
    EXPECT_EQ(write(0, older), IoStatus::shut_down);
}

TEST_F(Failover, PathsReturnSoonAfterALongOutage) {
    start();
    target.service.reset();
    scheduler.run_for(600s);
    serve(target);
    EXPECT_LT(time_until([&] { return host->active_paths() == 2; }), 1600ms);
    EXPECT_EQ(write(0, older), IoStatus::ok);
}

TEST_F(Failover, PathRecoversFromACutAtEachStepOfLogin) {
    start();
    for (Duration after = 0us; after < 3ms; after += link_options.latency) {
        must(host->multipath->disable_path("hca0"));
        must(host->multipath->reinstate_path("hca0"));
        scheduler.run_for(after);
        host->hcas[0].fault("cut for 1500ms");
        scheduler.run_for(1500ms);
        await([&] { return host->path(0).answers(); }, 1600ms);
    }
    EXPECT_EQ(host->path(1).failures, 0);
}

TEST_F(Failover, TargetLogoutIsFollowedByANewLogin) {
    start();
    Workload load(*this, disk());
    scheduler.run_for(1ms);
    target.fault("logout");
    await_paths(0);
    EXPECT_THAT(host->path(0).path->last_error()->message, HasSubstr("logged us out"));
    expect_clean_end(load);
}

class CommandTimeout : public Failover {
protected:
    CommandTimeout() {
        options.session.command_timeout = 2s;
        options.no_path_timeout.reset();
    }
};

TEST_F(CommandTimeout, AbortsTheCommandAndKeepsThePath) {
    start();
    target.fault("hold-write");
    EXPECT_EQ(finish(submit_write(0, older), 3s), IoStatus::ok);
    EXPECT_EQ(target.status().counters.aborted_tasks, 1);
    expect_no_path_failure();
}

TEST_F(CommandTimeout, ReconnectsWhenTheAbortGoesUnanswered) {
    target.options.fencing = false;
    start();
    prefer(0);
    store().holds = true;
    const Io& io = submit_write(0, older);
    await_paths(2);
    await([&] { return host->active_paths() == 1; }, 15s);
    EXPECT_THAT(host->path(0).path->last_error()->message, HasSubstr("abort"));
    store().release();
    EXPECT_EQ(finish(io), IoStatus::ok);
}

TEST_F(CommandTimeout, FailsARequestThatKeepsTimingOutEvenIfIoMayWaitForEver) {
    start();
    target.fault("slow 100s");
    for (int i = 0; i < 32; ++i) {
        submit_write(0, older);
    }
    await([&] { return disk().requests_in_flight() == 0; }, 10s);
    EXPECT_EQ(ios.back().status, IoStatus::device_error);
    EXPECT_EQ(target.status().counters.aborted_tasks, 32 * mpio::kMaxTimeouts);
}

}  // namespace
}  // namespace twinpath::test
