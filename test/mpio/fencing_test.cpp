#include "test/mpio/stack_test.hpp"
#include "tools/export/exported_disk.hpp"

namespace twinpath::test {
namespace {

enum class Delay { in_target, in_store, in_network, of_unmap };

class Fencing : public StackTest {
protected:
    // Delays one change on hca0, cuts that path, overwrites the block, and lets the change go.
    Buffer block_after_a_late_change(FenceMethod method, Delay delay) {
        options.fence = method;
        options.path_timeout = 30ms;
        start();
        prefer(0);
        EXPECT_EQ(write(0, pattern(older.size(), 3)), IoStatus::ok);
        if (delay == Delay::in_network) {
            target.ports[0].fault("hold in");
        } else if (delay == Delay::in_store) {
            store().holds = true;
        } else {
            target.fault("hold-write");
        }
        const Io& first = delay == Delay::of_unmap ? submit(Operation::trim, 0, older.size())
                                                   : submit_write(0, older);
        scheduler.run_for(1ms);
        store().holds = false;
        host->hcas[0].fault("cut");

        // Nothing can call back a write that is in the store, so a fence has to wait for it.
        scheduler.run_for(2s);
        if (delay == Delay::in_store && method != FenceMethod::none) {
            EXPECT_FALSE(first.status);
            store().release();
        }
        EXPECT_EQ(finish(first), IoStatus::ok);
        EXPECT_EQ(write(0, newer), IoStatus::ok);

        target.ports[0].link->clear();
        target.fault("release");
        store().release();
        scheduler.run_for(100ms);
        host->clear_faults();
        await_paths(2);
        return read(0, newer.size());
    }

    // Returns once the new host has overwritten what the old one was writing.
    void crash_and_overwrite_through_one_path() {
        start();
        prefer(0);
        target.fault("hold-write");
        submit_write(0, older);
        await([&] { return target.status().held_writes == 1; });
        kill_host();
        host = make_host(1);
        host->hcas[0].fault("cut");
        await_paths(1);
        EXPECT_EQ(write(0, newer), IoStatus::ok);
        target.fault("release");
        scheduler.run_for(10ms);
    }
};

class SupersededWrite : public Fencing, public testing::WithParamInterface<Delay> {};

TEST_P(SupersededWrite, NeverLandsUnderRelogin) {
    EXPECT_EQ(block_after_a_late_change(FenceMethod::relogin, GetParam()), newer);
    EXPECT_EQ(target.status().luns[0].resets, 0);
}

TEST_P(SupersededWrite, NeverLandsUnderReset) {
    target.options.fencing = false;
    EXPECT_EQ(block_after_a_late_change(FenceMethod::automatic, GetParam()), newer);
    EXPECT_EQ(disk().fence().method(), FenceMethod::reset);
    // The data of a command that is stuck in the network has not left, and now never will.
    EXPECT_EQ(target.status().luns[0].resets, GetParam() == Delay::in_network ? 0 : 1);
}

TEST_P(SupersededWrite, LandsWithoutAFence) {
    const Buffer stale = GetParam() == Delay::of_unmap ? Buffer(older.size()) : older;
    EXPECT_EQ(block_after_a_late_change(FenceMethod::none, GetParam()), stale);
}

std::string name_of_delay(const testing::TestParamInfo<Delay>& info) {
    return std::array{"InTarget", "InStore", "InNetwork", "Unmap"}.at(to_underlying(info.param));
}

INSTANTIATE_TEST_SUITE_P(Rule4, SupersededWrite,
                         testing::Values(Delay::in_target, Delay::in_store, Delay::in_network,
                                         Delay::of_unmap),
                         name_of_delay);

TEST_F(Fencing, WriteThatFailedInDoubtBlocksWritesUntilItIsFenced) {
    options.no_path_timeout = 2s;
    target.options.fencing = false;
    start();
    prefer(0);
    target.fault("hold-write");
    const Io& first = submit_write(0, older);
    await([&] { return target.status().held_writes == 1; });
    host->fault_all("cut");
    EXPECT_EQ(finish(first), IoStatus::no_path);
    EXPECT_THAT(disk().note(), HasSubstr("in doubt"));

    host->hcas[1].link->clear();
    await_paths(1);
    EXPECT_EQ(write(0, newer), IoStatus::ok);
    target.fault("release");
    EXPECT_EQ(read(0, newer.size()), newer);
    EXPECT_EQ(disk().note(), "");
}

TEST_F(Fencing, InsistingOnReloginRulesOutATargetWithoutIt) {
    options.fence = FenceMethod::relogin;
    target.options.fencing = false;
    start();
    EXPECT_THAT(disk().paths()[0]->problem, HasSubstr("cannot fence by relogin"));
    EXPECT_EQ(disk().state(), mpio::DiskState::queueing);
}

struct ClientWrite final : mpio::Request {
    explicit ClientWrite(Buffer bytes) : data(std::move(bytes)) {
        operation = Operation::write;
        length = data.size();
        buffer = data.data();
    }
    void on_complete(IoStatus outcome) override { status = outcome; }

    Buffer data;
    std::optional<IoStatus> status;
};

TEST_F(Fencing, SuccessorsDataOutlastsTheQueuedWritesOfAClientThatLeft) {
    start();
    exports::ExportedDisk exported(scheduler, disk());
    host->fault_all("cut");
    auto departed = std::make_shared<ClientWrite>(older);
    exported.submit(*departed);
    exported.keep_until_idle(std::move(departed));
    await_paths(0);
    ClientWrite successor(newer);
    exported.submit(successor);
    host->clear_faults();
    await([&] { return exported.requests_in_flight() == 0; });
    EXPECT_EQ(successor.status, IoStatus::ok);
    EXPECT_EQ(read(0, newer.size()), newer);
}

TEST_F(Fencing, QueuedWritesNeverReachADifferentDiskAtTheSameLun) {
    start();
    host->fault_all("cut");
    const Io& queued = submit_write(0, older);
    const TestStore& impostor = target.add_lun(1, kDiskSize);
    target.stores[0] = target.stores.extract(1).mapped();
    restart_target();
    EXPECT_EQ(finish(queued, 70s), IoStatus::no_path);
    EXPECT_EQ(impostor.peek(0, older.size()), Buffer(older.size()));
    EXPECT_THAT(disk().paths()[0]->problem, HasSubstr("different disk"));
}

TEST_F(Fencing, WriteOfAKilledHostIsFencedByReloginThroughTheOnlyPathBack) {
    crash_and_overwrite_through_one_path();
    EXPECT_EQ(read(0, newer.size()), newer);
    EXPECT_EQ(target.status().luns[0].resets, 0);
}

TEST_F(Fencing, WriteOfAKilledHostIsFencedByReset) {
    target.options.fencing = false;
    crash_and_overwrite_through_one_path();
    EXPECT_EQ(read(0, newer.size()), newer);
}

TEST_F(Fencing, PacketsOfAKilledHostDoNotTouchItsSuccessor) {
    start();
    prefer(0);
    target.ports[0].fault("hold in");
    submit_write(0, older);
    scheduler.run_for(1ms);
    kill_host();
    host = make_host(1);
    await_paths(1);
    EXPECT_EQ(write(0, newer), IoStatus::ok);
    target.ports[0].link->clear();
    await_paths(2);
    EXPECT_EQ(read(0, newer.size()), newer);
    EXPECT_EQ(host->path(0).failures, 0);
}

TEST_F(Fencing, FlushesFailAfterTheTargetLostUnflushedWrites) {
    start();
    ASSERT_EQ(write(0, older), IoStatus::ok);
    ++target.options.cache_incarnation;
    restart_target();
    const Io& concurrent = submit(Operation::flush, 0, 0);
    EXPECT_EQ(flush(), IoStatus::device_error);
    EXPECT_EQ(finish(concurrent), IoStatus::device_error);
    EXPECT_THAT(disk().note(), HasSubstr("lost its cache"));
    EXPECT_EQ(flush(), IoStatus::ok);
}

TEST_F(Fencing, FlushSucceedsWhenNothingWasAtRisk) {
    start();
    ASSERT_EQ(write(0, older), IoStatus::ok);
    restart_target();
    EXPECT_EQ(flush(), IoStatus::ok);
    ++target.options.cache_incarnation;
    restart_target();
    EXPECT_EQ(flush(), IoStatus::ok);
}

TEST_F(Fencing, WriteWhoseAnswerOutlivesTheCacheIsSentAgain) {
    options.path_timeout = 10s;
    start();
    prefer(0);
    host->hcas[0].fault("hold in");
    const Io& io = submit_write(0, older);
    scheduler.run_for(1ms);
    ASSERT_EQ(store().peek(0, older.size()), older);

    TestRequest power_cut(target::StoreOperation::zero, 0, older.size());
    store().submit(power_cut);
    ++target.options.cache_incarnation;
    serve(target);
    await([&] { return host->path(1).path->login_count() == 2 && host->active_paths() == 2; });
    host->clear_faults();
    EXPECT_EQ(finish(io), IoStatus::ok);
    EXPECT_EQ(flush(), IoStatus::ok);
    EXPECT_EQ(store().peek(0, older.size()), older);
}

}  // namespace
}  // namespace twinpath::test
