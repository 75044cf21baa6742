#include "tools/stack/disk_choice.hpp"

#include "test/mpio/stack_test.hpp"

namespace twinpath::test {
namespace {

class Choosing : public StackTest {
protected:
    // hca0 leads to `target`, and hca1 to `second`.
    void attach(SimTarget& second) {
        serve(target);
        serve(other);
        host = World::make_host(make_hcas(2, 1), options, nullptr);
        plug_in(*host, 0);
        host->plug_in(1, {&second.ports[1], 1});
        await_paths(2);
    }

    // What the query gives if only those paths have answered: a WWID, "ambiguous" or "wait".
    std::string choice(const std::set<size_t>& answering,
                       const stack::DiskQuery& query = {}) const {
        std::vector<stack::PathProgress> paths;
        for (const size_t hca : {0, 1}) {
            const initiator::Path& path = *host->path(hca).path;
            paths.push_back({path.id(), path.portal()});
            if (answering.contains(hca)) {
                paths.back().target = path.login().nexus.target.guid;
                paths.back().answering = &path;
            }
        }
        const Result<stack::DiskChoice> chosen = stack::choose_disk(paths, query);
        if (chosen) {
            return chosen->lun.wwid;
        }
        return chosen.error().code == Errc::in_use ? "ambiguous" : "wait";
    }

    static std::string add(SimTarget& to, uint32_t lun) {
        return "3" + to.add_lun(lun, kMiB).wwid().to_string();
    }

    SimTarget other = make_target(1);
};

TEST_F(Choosing, EitherPathToOneTargetIsEnough) {
    const std::string lowest = add(target, 3);
    add(target, 4);
    attach(target);
    for (const size_t hca : {0, 1}) {
        EXPECT_EQ(choice({hca}), lowest);
        EXPECT_EQ(choice({hca}, {"3", true}), lowest);
        EXPECT_EQ(choice({hca}, {lowest, true}), lowest);
    }
    // LUN 0 may be away only for the moment.
    EXPECT_EQ(choice({0, 1}, {"", true}), "ambiguous");
}

TEST_F(Choosing, LinuxsCountOfPortsIsEnoughUnlessDataIsToBeDestroyed) {
    imitate_linux(target, target::Imitation::WriteCache::off);
    const std::string only = add(target, 0);
    attach(target);
    EXPECT_EQ(choice({1}), only);
    EXPECT_EQ(choice({1}, {"", true}), "wait");
    EXPECT_EQ(choice({0}, {only, true}), only);
}

TEST_F(Choosing, ALunThatIsNotReadyIsWaitedForAndNotPassedOver) {
    add(target, 1);
    const std::string next = add(target, 2);
    attach(target);
    for (const char* fault : {"alua unavailable lun 1 for 5s", "busy lun 1 for 5s"}) {
        target.fault(fault);
        host->multipath->rescan();
        scheduler.run_for(3s);
        EXPECT_EQ(choice({0, 1}), "wait") << fault;
        EXPECT_EQ(choice({0, 1}, {"2"}), next);
        scheduler.run_for(5s);
    }
}

TEST_F(Choosing, OfTwoTargetsTheSecondIsNeverTakenForAnsweringFirst) {
    const std::string first = add(target, 0);
    const std::string second = add(other, 0);
    attach(other);
    for (const char* name : {"", "0"}) {
        EXPECT_EQ(choice({1}, {name}), "wait");
        EXPECT_EQ(choice({0}, {name}), first);
        EXPECT_EQ(choice({0}, {name, true}), "wait");
        EXPECT_EQ(choice({0, 1}, {name}), "ambiguous");
    }
    EXPECT_EQ(choice({1}, {.name = second, .has_waited = true}), second);
}

TEST_F(Choosing, AWwidWaitsForAnEarlierPathThatMayHaveTheOriginal) {
    const std::string both = add(target, 0);
    other.next_wwid_seed = 0;
    ASSERT_EQ(add(other, 0), both);
    attach(other);
    EXPECT_EQ(choice({0}, {both, true}), both);
    EXPECT_EQ(choice({1}, {both}), "wait");
    EXPECT_EQ(choice({1}, {.name = both, .destroys_data = true, .has_waited = true}), "wait");
}

TEST_F(Choosing, ALowerLunMayYetShowOnASilentPath) {
    add(target, 1);
    const std::string lowest = add(other, 0);
    attach(other);
    EXPECT_EQ(choice({0}), "wait");
    EXPECT_EQ(choice({0, 1}), lowest);
}

TEST_F(Choosing, AWwidThatSeveralLunsHaveIsAmbiguous) {
    imitate_linux(target, target::Imitation::WriteCache::off);
    target.options.imitation.shares_one_designator = true;
    add(target, 0);
    add(target, 1);
    attach(target);
    const std::string shared = disk().identity().wwid;
    EXPECT_EQ(choice({0, 1}, {shared}), "ambiguous");
    EXPECT_EQ(choice({0, 1}, {shared + "-lun1"}), shared);
}

}  // namespace
}  // namespace twinpath::test
