#include "test/mpio/stack_test.hpp"

namespace twinpath::test {
namespace {

// The store of LUN 0, which a login's scan reads, hangs. LUN 1 has a workload.
class HungLun : public StackTest {
protected:
    HungLun() {
        options.policy = mpio::Policy::round_robin;
        target.add_lun(0, kDiskSize);
        target.add_lun(1, kDiskSize);
    }

    void hang_with_writes(size_t count, size_t size) {
        store().holds = true;
        for (size_t write = 0; write < count; ++write) {
            submit_write(0, pattern(size, 1));
        }
        scheduler.run_for(100ms);
    }

    void expect_untouched(Workload& load, Duration longest) {
        load.stop();
        EXPECT_GT(load.completed, 0);
        EXPECT_EQ(load.errors, 0);
        EXPECT_LT(load.longest, longest);
        EXPECT_TRUE(load.matches(*target.stores.at(1)));
    }
};

TEST_F(HungLun, DelaysNeitherTheFenceOfAnotherNorThePathsReturn) {
    start();
    hang_with_writes(8, 4 * kKiB);
    Workload load(*this, host->disk(1), {.max_pause = 1ms});
    host->hcas[0].fault("cut for 100ms");
    await_paths(1);
    await([&] { return host->active_paths() == 2; }, 300ms);
    expect_untouched(load, 15ms);
}

TEST_F(HungLun, HoldsItsOwnRetriesUntilTheOriginalsAreOut) {
    start();
    prefer(0);
    hang_with_writes(1, older.size());
    store().holds = false;
    host->hcas[0].fault("cut");
    await_paths(1);
    await([&] { return !disk().fence().has_doubt(); });
    const Io& reading = submit(Operation::read, 0, older.size());
    scheduler.run_for(1s);
    EXPECT_FALSE(ios.front().status);
    EXPECT_FALSE(reading.status);
    store().release();
    EXPECT_EQ(finish(ios.front()), IoStatus::ok);
    EXPECT_EQ(finish(reading), IoStatus::ok);
}

TEST_F(HungLun, KeepsTheFenceWaitingIfAnotherTargetMayServeTheRetry) {
    options.is_one_medium = true;
    start();
    hang_with_writes(2, older.size());
    host->hcas[0].fault("cut");
    scheduler.run_for(1s);
    EXPECT_TRUE(disk().fence().has_doubt());
    store().release();
    await([&] { return disk().requests_in_flight() == 0; });
}

TEST_F(HungLun, FailsNoPathAndLeavesTagsAndBuffersToTheOthers) {
    options.session.command_timeout = 2s;
    start();
    hang_with_writes(200, 512 * kKiB);
    Workload load(*this, host->disk(1), {.max_pause = 200ms});
    scheduler.run_for(30s);
    expect_untouched(load, 50ms);
    EXPECT_EQ(host->path(0).failures + host->path(1).failures, 0);
    EXPECT_EQ(ios.front().status, IoStatus::device_error);
    EXPECT_THAT(disk().note(), HasSubstr("time out"));
    EXPECT_EQ(host->disk(1).note(), "");
    store().release();
    EXPECT_EQ(write(0, newer), IoStatus::ok);
    EXPECT_EQ(disk().note(), "");
}

TEST_F(HungLun, OfLinuxKeepsItsConnectionWhileOthersUseIt) {
    imitate_linux(target, target::Imitation::WriteCache::off);
    options.session.command_timeout = 2s;
    start();
    hang_with_writes(8, 4 * kKiB);
    Workload load(*this, host->disk(1), {.max_pause = 200ms});
    scheduler.run_for(30s);
    expect_untouched(load, 5ms);
    EXPECT_EQ(host->path(0).failures + host->path(1).failures, 0);
}

}  // namespace
}  // namespace twinpath::test
