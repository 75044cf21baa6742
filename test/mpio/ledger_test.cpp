#include "test/mpio/stack_test.hpp"

namespace twinpath::test {
namespace {

class Ledgers : public StackTest {
protected:
    Ledgers() {
        target.options.fencing = false;
        target.add_lun(0, kMiB);
        target.add_lun(1, kMiB);
    }

    void kill_and_restart_host() {
        kill_host();
        start();
        scheduler.run_for(2s);
    }

    std::set<std::string> recorded() const {
        std::set<std::string> wwids;
        for (const auto& [nexus, entry] : ledger.entries) {
            wwids.insert(entry.wwids.begin(), entry.wwids.end());
        }
        return wwids;
    }

    uint64_t resets_of(size_t lun) const { return target.status().luns.at(lun).resets; }
};

TEST_F(Ledgers, AreEmptyOnlyAfterACleanShutdown) {
    start();
    ASSERT_EQ(write(0, older), IoStatus::ok);
    EXPECT_EQ(ledger.entries.size(), 2);
    host.reset();
    EXPECT_EQ(ledger.entries.size(), 0);

    start();
    target.fault("hold-write");
    submit_write(0, older);
    scheduler.run_for(1ms);
    host.reset();
    EXPECT_EQ(ledger.entries.size(), 1);
}

TEST_F(Ledgers, OnlyADiskThatWasWrittenIsResetAfterAKillAndOnlyOnce) {
    start();
    ASSERT_EQ(read(0, 512, &host->disk(0)).size(), 512);
    ASSERT_EQ(write(0, older, &host->disk(1)), IoStatus::ok);
    EXPECT_EQ(recorded(), std::set{host->disk(1).wwid()});
    kill_and_restart_host();
    EXPECT_EQ(resets_of(0), 0);
    EXPECT_EQ(resets_of(1), 1);
    kill_and_restart_host();
    EXPECT_EQ(resets_of(1), 1);
}

TEST_F(Ledgers, ADiskThatIsExpectedToBeWrittenIsEnteredAheadAndNoOtherWithIt) {
    start();
    host->multipath->expect_writes(host->disk(1).wwid());
    host->multipath->expect_writes("no such disk");
    scheduler.run_for(1ms);
    EXPECT_EQ(recorded(), std::set{host->disk(1).wwid()});
    host.reset();
    EXPECT_EQ(ledger.entries.size(), 0);
}

TEST_F(Ledgers, TheRecordOfALunThatHasGoneEnds) {
    start();
    ASSERT_EQ(write(0, older, &host->disk(0)), IoStatus::ok);
    ASSERT_EQ(write(0, older, &host->disk(1)), IoStatus::ok);
    must(target.service->remove_lun(1));
    kill_and_restart_host();
    host.reset();
    EXPECT_TRUE(ledger.entries.empty());
    start();
    scheduler.run_for(2s);
    EXPECT_EQ(resets_of(0), 1);
}

TEST_F(Ledgers, TheRecordOfALunThatIsOnlyBusyStays) {
    start();
    const std::string wwid = host->disk(1).wwid();
    ASSERT_EQ(write(0, older, &host->disk(1)), IoStatus::ok);
    target.fault("busy lun 1");
    kill_and_restart_host();
    host.reset();
    EXPECT_EQ(recorded(), std::set{wwid});
}

TEST_F(Ledgers, APathThatJoinsLateIsRecordedBeforeItWrites) {
    start();
    ASSERT_EQ(write(0, older), IoStatus::ok);
    must(host->discovery.add_portal(host->tree.find_hca("hca0"), target.ports[1].portal()));
    await_paths(3);
    const initiator::Path& late = *host->multipath->paths().back()->path;
    host->multipath->set_path_settings(late.id(), {.priority = 1});
    ASSERT_EQ(write(0, newer), IoStatus::ok);
    EXPECT_EQ(ledger.entries.at(late.login().nexus).wwids, std::set{disk().wwid()});
}

}  // namespace
}  // namespace twinpath::test
