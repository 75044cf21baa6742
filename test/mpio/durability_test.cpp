#include "test/mpio/script.hpp"

namespace twinpath::test {
namespace {

using WriteCache = target::Imitation::WriteCache;
using PowerOn = target::Imitation::PowerOnAttention;

class Durability : public ScriptedTest {
protected:
    void start_with(WriteCache cache, PowerOn power_on = PowerOn::never,
                    uint64_t size = kDiskSize) {
        imitate_linux(target, cache);
        target.options.imitation.power_on_attention = power_on;
        install_script();
        target.add_lun(0, size).has_volatile_cache = true;
        start();
        commands.clear();
    }

    IoStatus write_durably(const Buffer& data) {
        Io& io = submit_write(0, data);
        io.force_unit_access = true;
        return finish(io);
    }

    void cut_power() {
        store().lose_cache();
        restart_target();
    }
};

class ForcedWrite : public Durability, public testing::WithParamInterface<WriteCache> {};

TEST_P(ForcedWrite, OutlastsAPowerCutAndFlushesOnlyIfItMust) {
    start_with(GetParam());
    ASSERT_EQ(write_durably(older), IoStatus::ok);
    EXPECT_EQ(count_of(Opcode::write_16), 1);
    EXPECT_EQ(count_of(Opcode::synchronize_cache_10),
              GetParam() == WriteCache::without_fua ? 1 : 0);
    cut_power();
    EXPECT_EQ(read(0, older.size()), older);
    EXPECT_EQ(flush(), IoStatus::ok);
}

TEST_P(ForcedWrite, OfZerosOutlastsAPowerCut) {
    start_with(GetParam());
    ASSERT_EQ(write_durably(older), IoStatus::ok);
    Io& zeroing = submit(Operation::write_zeroes, 0, older.size());
    zeroing.force_unit_access = true;
    ASSERT_EQ(finish(zeroing), IoStatus::ok);
    cut_power();
    EXPECT_EQ(read(0, older.size()), Buffer(older.size()));
}

INSTANTIATE_TEST_SUITE_P(EachCache, ForcedWrite,
                         testing::Values(WriteCache::with_fua, WriteCache::without_fua,
                                         WriteCache::off));

TEST_F(Durability, FuaThatIsOfferedAndThenRefusedBecomesAFlush) {
    constexpr uint8_t kFua = 0x08;
    start_with(WriteCache::with_fua);
    refusals = {{Opcode::write_16,
                 {SenseKey::illegal_request, SenseCode::invalid_field_in_cdb},
                 kAlways,
                 kFua}};
    ASSERT_EQ(write_durably(older), IoStatus::ok);
    cut_power();
    EXPECT_EQ(read(0, older.size()), older);
}

TEST_F(Durability, ForcedWriteIsMadeAgainIfThePowerFailsBeforeItsFlush) {
    start_with(WriteCache::without_fua);
    Io& io = submit_write(0, older);
    io.force_unit_access = true;
    await([&] { return store().peek(0, older.size()) == older; });
    scheduler.run_for(link_options.latency);
    ASSERT_EQ(count_of(Opcode::synchronize_cache_10), 0);
    cut_power();
    ASSERT_EQ(finish(io), IoStatus::ok);
    cut_power();
    EXPECT_EQ(read(0, older.size()), older);
}

class CachedWrite : public Durability, public testing::WithParamInterface<PowerOn> {};

TEST_P(CachedWrite, FailsTheFlushIfItIsLost) {
    start_with(WriteCache::with_fua, GetParam());
    ASSERT_EQ(write(0, older), IoStatus::ok);
    cut_power();
    ASSERT_EQ(write(kMiB, newer), IoStatus::ok);
    EXPECT_EQ(flush(), IoStatus::device_error);
    EXPECT_THAT(disk().note(), HasSubstr("lost its cache"));
    EXPECT_EQ(flush(), IoStatus::ok);
}

TEST_P(CachedWrite, PassesTheFlushIfItIsStillThereAfterNewLogins) {
    start_with(WriteCache::with_fua, GetParam());
    ASSERT_EQ(write(0, pattern(kMiB, 3)), IoStatus::ok);
    ASSERT_EQ(write(512, newer), IoStatus::ok);
    ASSERT_EQ(finish(submit(Operation::trim, 64 * kKiB, 4 * kKiB)), IoStatus::ok);
    ASSERT_EQ(finish(submit(Operation::write_zeroes, 512 * kKiB, kMiB)), IoStatus::ok);
    restart_target();
    EXPECT_EQ(flush(), IoStatus::ok);
    EXPECT_EQ(disk().note(), "");
}

TEST_P(CachedWrite, PassesTheFlushAfterAFailoverWithItsReset) {
    options.fence = FenceMethod::reset;
    start_with(WriteCache::with_fua, GetParam());
    prefer(0);
    ASSERT_EQ(write(0, older), IoStatus::ok);
    target.fault("hold-write");
    const Io& held = submit_write(kMiB, newer);
    await([&] { return target.status().held_writes == 1; });
    host->hcas[0].fault("cut");
    ASSERT_EQ(finish(held), IoStatus::ok);
    ASSERT_EQ(target.status().luns[0].resets, 1);
    EXPECT_EQ(flush(), IoStatus::ok);
}

TEST_P(CachedWrite, IsMissedThroughAnHcaThatWasRemovedMeanwhile) {
    start_with(WriteCache::with_fua, GetParam());
    ASSERT_EQ(write(0, older), IoStatus::ok);
    must(host->tree.remove_hca("hca0"));
    host->hcas[1].fault("cut");
    store().lose_cache();
    serve(target);
    plug_in(*host, 0);
    EXPECT_EQ(flush(), IoStatus::device_error);
}

INSTANTIATE_TEST_SUITE_P(LioAndScst, CachedWrite,
                         testing::Values(PowerOn::never, PowerOn::each_session));

TEST_F(Durability, LostZerosFailTheFlush) {
    start_with(WriteCache::with_fua);
    ASSERT_EQ(write_durably(older), IoStatus::ok);
    ASSERT_EQ(finish(submit(Operation::write_zeroes, 0, kMiB)), IoStatus::ok);
    cut_power();
    EXPECT_EQ(flush(), IoStatus::device_error);
}

TEST_F(Durability, NothingIsReadBackWhileASessionWitnessesTheCacheOrThereIsNone) {
    start_with(WriteCache::with_fua);
    prefer(0);
    ASSERT_EQ(write(0, older), IoStatus::ok);
    host->hcas[1].fault("down for 10ms");
    await_paths(1);
    await_paths(2);
    commands.clear();
    EXPECT_EQ(flush(), IoStatus::ok);
    EXPECT_EQ(count_of(Opcode::read_16), 0);
}

TEST_F(Durability, DeferredErrorHasTheUnflushedWritesChecked) {
    start_with(WriteCache::with_fua);
    ASSERT_EQ(write(0, older), IoStatus::ok);
    store().lose_cache();
    refusals = {{Opcode::read_16, {SenseKey::medium_error, SenseCode::write_error, true}}};
    EXPECT_EQ(read(kMiB, 512).size(), 512);
    EXPECT_EQ(flush(), IoStatus::device_error);
}

TEST_F(Durability, DeferredErrorCountsThoughAScanGetsIt) {
    start_with(WriteCache::with_fua);
    ASSERT_EQ(write(0, older), IoStatus::ok);
    store().lose_cache();
    refusals = {
        {Opcode::service_action_in_16, {SenseKey::medium_error, SenseCode::write_error, true}}};
    host->multipath->rescan();
    await([&] { return refusals[0].times == 0; });
    scheduler.run_for(10ms);
    EXPECT_EQ(flush(), IoStatus::device_error);
}

TEST_F(Durability, LongWriteThatOutlastsTheReportOfALossIsMadeAgain) {
    const Buffer data = pattern(2 * mpio::kMaxTransfer, 3);
    start_with(WriteCache::with_fua);
    refusals = {{Opcode::write_16, {SenseKey::not_ready, SenseCode{0x0401}}}};
    const Io& io = submit_write(0, data);
    await([&] { return refusals[0].times == 0 && count_of(Opcode::write_16) == 2; });
    refusals[0].times = kAlways;
    await([&] { return disk().has_unflushed_writes(); });
    cut_power();
    ASSERT_EQ(flush(), IoStatus::device_error);
    ASSERT_FALSE(io.status);

    refusals.clear();
    ASSERT_EQ(finish(io), IoStatus::ok);
    EXPECT_EQ(flush(), IoStatus::ok);
    EXPECT_TRUE(read(0, data.size()) == data);
}

TEST_F(Durability, FlushThatTheTargetFailsIsReportedToOtherClientsToo) {
    start_with(WriteCache::with_fua);
    mpio::LossCursor other_client = disk().new_loss_cursor();
    ASSERT_EQ(write(0, older), IoStatus::ok);
    refusals = {{Opcode::synchronize_cache_10, {SenseKey::medium_error, SenseCode::write_error}}};
    EXPECT_EQ(flush(), IoStatus::device_error);
    EXPECT_EQ(flush(), IoStatus::ok);
    Io others_flush;
    others_flush.operation = Operation::flush;
    others_flush.loss_cursor = &other_client;
    disk().submit(others_flush);
    EXPECT_EQ(finish(others_flush), IoStatus::device_error);
}

TEST_F(Durability, WriterThatNeverFlushesIsFlushedForAndStillLearnsOfALoss) {
    constexpr uint64_t kPiece = 16 * kMiB;
    constexpr uint64_t kTotal = 2 * mpio::WriteJournal::kMaxBytes + kPiece;
    start_with(WriteCache::with_fua, PowerOn::never, kTotal);
    store().has_volatile_cache = false;
    for (uint64_t offset = 0; offset < kTotal; offset += kPiece) {
        Io& io = submit(Operation::write_zeroes, offset, kPiece);
        io.may_deallocate = true;
    }
    await([&] { return disk().requests_in_flight() == 0; });
    EXPECT_GE(count_of(Opcode::synchronize_cache_10), 2);
    EXPECT_EQ(disk().failed_requests(), 0);

    store().has_volatile_cache = true;
    ASSERT_EQ(write(0, older), IoStatus::ok);
    cut_power();
    EXPECT_EQ(flush(), IoStatus::device_error);
}

TEST_F(Durability, FlushThatWaitsForItsReadsEndsWithTheHost) {
    start_with(WriteCache::with_fua);
    ASSERT_EQ(write(0, older), IoStatus::ok);
    restart_target();
    commands.clear();
    const Io& io = submit(Operation::flush, 0, 0);
    await([&] { return count_of(Opcode::read_16) > 0; });
    host.reset();
    EXPECT_EQ(io.status, IoStatus::shut_down);
}

}  // namespace
}  // namespace twinpath::test
