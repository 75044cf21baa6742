#include "test/mpio/script.hpp"

namespace twinpath::test {
namespace {

// The parameter says whether the target is like Linux's, which tells nothing of its cache.
class Succession : public ScriptedTest,
                   public testing::WithParamInterface<bool>,
                   protected mpio::DiskMemories {
protected:
    void SetUp() override {
        if (GetParam()) {
            imitate_linux(target, target::Imitation::WriteCache::with_fua);
        }
        memories = this;
        target.add_lun(0, kDiskSize).has_volatile_cache = true;
        start();
    }

    void TearDown() override { host.reset(); }

    mpio::DiskMemory* memory_of(const std::string&, uint32_t) override { return memory_.get(); }

    // A killed process gets no further with its memory, though this one is destroyed in order.
    void kill() {
        auto as_it_was = std::make_unique<mpio::DiskMemory>(*memory_);
        kill_host();
        memory_ = std::move(as_it_was);
    }

    Result<void> stake(SimHost& by, const char* address, bool takes_over) {
        std::optional<Result<void>> staked;
        by.disk().claim().stake(mpio::ClaimKey::of(*IpAddress::parse(address), {}, false),
                                takes_over, [&](const Result<void>& result) { staked = result; });
        await([&] { return staked.has_value(); });
        return *staked;
    }

private:
    std::unique_ptr<mpio::DiskMemory> memory_ = std::make_unique<mpio::DiskMemory>();
};

TEST_P(Succession, FlushVouchesForAPredecessorsWritesThatAreStillThere) {
    ASSERT_EQ(write(0, older), IoStatus::ok);
    submit_write(0, newer);
    scheduler.run_for(1us);
    kill();
    start();
    EXPECT_TRUE(disk().has_unflushed_writes());
    EXPECT_EQ(flush(), IoStatus::ok);
    EXPECT_FALSE(disk().has_unflushed_writes());
}

TEST_P(Succession, FlushFailsForAPredecessorsWritesThatTheTargetHasLost) {
    ASSERT_EQ(write(0, older), IoStatus::ok);
    kill();
    store().lose_cache();
    ++target.options.cache_incarnation;
    serve(target);
    start();
    kill();
    start();
    EXPECT_EQ(flush(), IoStatus::device_error);
}

TEST_P(Succession, CacheThatIsLostAfterAFlushCostsNothing) {
    ASSERT_EQ(write(0, older), IoStatus::ok);
    ASSERT_EQ(flush(), IoStatus::ok);
    kill();
    store().lose_cache();
    ++target.options.cache_incarnation;
    serve(target);
    start();
    EXPECT_EQ(flush(), IoStatus::ok);
}

TEST_P(Succession, ClaimPassesToTheSuccessor) {
    must(stake(*host, "10.0.0.1", false));
    kill();
    start();
    EXPECT_TRUE(disk().claim().is_held());
    EXPECT_EQ(write(0, older), IoStatus::ok);
}

TEST_P(Succession, SuccessorCannotWriteIfAnotherHostHadTheDiskMeanwhile) {
    must(stake(*host, "10.0.0.1", false));
    kill();
    const auto other = make_host(2);
    await([&] { return !other->multipath->disks().empty(); });
    scheduler.run_for(100ms);
    must(stake(*other, "10.0.0.2", true));
    bool has_left = false;
    other->disk().claim().give_up([&](const Result<void>& result) { has_left = bool{result}; });
    await([&] { return has_left; });

    start();
    EXPECT_EQ(write(0, older), IoStatus::reservation_conflict);
}

INSTANTIATE_TEST_SUITE_P(OursAndLinuxs, Succession, testing::Bool());

}  // namespace
}  // namespace twinpath::test
