#include "test/mpio/stack_test.hpp"

namespace twinpath::test {
namespace {

class PathHealth : public StackTest {
protected:
    PathHealth() { options.policy = mpio::Policy::round_robin; }

    uint64_t failures() const { return host->path(0).failures + host->path(1).failures; }

    verbs::Mtu mtu_of(size_t hca) const {
        return host->path(hca).path->session().channel().queue_pair_status().mtu;
    }

    // The time that one request through hca0 takes once that fault has begun.
    Duration time_of_request(Operation operation, uint64_t size, const char* fault) {
        host.reset();
        start();
        prefer(0);
        host->hcas[0].fault(fault);
        const Io& io = submit(operation, 0, size);
        const Duration time = time_until([&] { return io.status.has_value(); });
        EXPECT_EQ(io.status, IoStatus::ok);
        return time;
    }
};

TEST_F(PathHealth, ANearPathsCutCostsAtMostTenMilliseconds) {
    for (const char* cut : {"cut", "cut in", "cut out"}) {
        EXPECT_LE(time_of_request(Operation::write, 4 * kKiB, cut), 10ms) << cut;
    }
}

TEST_F(PathHealth, APathThatMovesNoDataIsLeftAndReturnsWithTheMtuThatWorks) {
    const std::array<std::pair<Operation, const char*>, 4> cases{
        {{Operation::read, "drop-large 1500"},
         {Operation::write, "drop-large 1500"},
         {Operation::read, "drop-large 1500 in"},
         {Operation::write, "drop-large 1500 out"}}};
    for (const auto& [operation, fault] : cases) {
        for (const uint64_t size : {4 * kKiB, 64 * kKiB, kMiB}) {
            SCOPED_TRACE(testing::Message()
                         << sim::name_of(operation) << " " << size << " " << fault);
            EXPECT_LT(time_of_request(operation, size, fault), 50ms);
            await_paths(2);
            EXPECT_EQ(mtu_of(0), verbs::Mtu::b1024);
        }
    }
}

TEST_F(PathHealth, LargePacketsLostOnAllPathsCostOnlyThePauseToFindTheMtu) {
    for (const Operation operation : {Operation::read, Operation::write}) {
        host.reset();
        start();
        host->fault_all("drop-large 1500");
        EXPECT_EQ(finish(submit(operation, 0, 64 * kKiB), 6s), IoStatus::ok);
    }
}

TEST_F(PathHealth, AFarPathBesideANearOneIsNeverSuspect) {
    start();
    host->hcas[1].fault("delay 25ms");
    scheduler.run_for(500ms);
    Workload load(*this, disk(), {.max_sectors = 512, .max_pause = 5ms});
    EXPECT_FALSE(
        scheduler.run_until([&] { return disk().state() != mpio::DiskState::healthy; }, 5s));
    expect_clean_end(load);
    EXPECT_GT(commands_via(1), 0);
    EXPECT_FALSE(host->path(1).is_held_out(scheduler.now()));
    EXPECT_EQ(failures(), 0);
}

TEST_F(PathHealth, APathThatBecomesFarAsItsLastReadEndsIsNotTakenForStuck) {
    for (int reads = 1; reads <= 8; ++reads) {
        SCOPED_TRACE(reads);
        host.reset();
        start();
        prefer(1);
        for (int done = 0; done < reads; ++done) {
            EXPECT_EQ(read(0, 4 * kKiB).size(), 4 * kKiB);
        }
        // The target repeats what it has sent until the late acknowledgement comes.
        host->hcas[1].fault("delay 25ms");
        scheduler.run_for(2s);
        EXPECT_EQ(failures(), 0);
    }
}

TEST_F(PathHealth, ALongRoundTripLeavesAtLeastHalfOfTheWindowInUse) {
    link_options.receive_capacity = 512 * kKiB;
    target.ports.clear();
    target = make_target(0);
    for (const Duration round_trip : {100ms, 200ms}) {
        for (const Operation operation : {Operation::read, Operation::write}) {
            host.reset();
            start();
            host->fault_all(fmt::format("delay {}ms", round_trip / 2ms));
            for (uint64_t offset = 0; offset < kDiskSize; offset += kMiB) {
                submit(operation, offset, kMiB);
            }
            const auto full_windows =
                static_cast<int>(kDiskSize / (2 * link_options.receive_capacity));
            EXPECT_LT(time_until([&] { return disk().requests_in_flight() == 0; }, 60s),
                      2 * full_windows * round_trip)
                << sim::name_of(operation);
            EXPECT_EQ(failures(), 0);
        }
    }
}

TEST_F(PathHealth, LinuxIsAskedToResendNoSoonerThanTheRoundTrip) {
    imitate_linux(target, target::Imitation::WriteCache::off);
    target.ports[0].fault("delay 50ms");
    start();
    EXPECT_EQ(host->path(0).path->login_count(), 2);
    EXPECT_EQ(host->path(1).path->login_count(), 1);
    EXPECT_EQ(failures(), 0);
}

TEST_F(PathHealth, ARestartedTargetIsUsedAsSoonAsItListens) {
    start();
    for (const Duration absence : {0ms, 300ms, 4000ms, 20000ms}) {
        for (const SimHca& port : target.ports) {
            port.fault("cut");
        }
        target.service.reset();
        target.ports.clear();
        const Io& io = submit_write(0, older);
        scheduler.run_for(absence);
        target.ports = make_target(0).ports;
        serve(target);
        EXPECT_LT(time_until([&] { return io.status.has_value(); }), 100ms) << absence.count();
        await_paths(2);
    }
}

TEST_F(PathHealth, EachLoginFindsTheCommandSizeThatTheTargetTakes) {
    start();
    for (const uint32_t limit : {4148U, 64U, 8276U}) {
        target.options.limits.max_initiator_iu = limit;
        target.port_limits.clear();
        restart_target();
        EXPECT_EQ(write(0, older), IoStatus::ok);
        EXPECT_GT(host->path(0).path->session().channel().login().max_initiator_iu, limit / 2);
    }
}

TEST_F(PathHealth, ATargetWithASmallerMtuIsMetAtThat) {
    const verbs::Mtu own = std::exchange(link_options.mtu, verbs::Mtu::b512);
    target.ports.clear();
    target = make_target(0);
    link_options.mtu = own;
    start();
    EXPECT_EQ(mtu_of(0), verbs::Mtu::b512);
    EXPECT_EQ(write(0, older), IoStatus::ok);
}

TEST_F(PathHealth, TimeInWhichTheHostWasStoppedDoesNotUseUpTheNoPathTimeout) {
    start();
    host->fault_all("down");
    const Io& io = submit_write(0, older);
    scheduler.run_for(1s);
    scheduler.stall_for(10min);
    scheduler.run_for(1s);
    EXPECT_EQ(disk().state(), mpio::DiskState::queueing);
    host->clear_faults();
    EXPECT_EQ(finish(io), IoStatus::ok);
}

}  // namespace
}  // namespace twinpath::test
