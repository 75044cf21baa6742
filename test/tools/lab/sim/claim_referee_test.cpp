// The referee must notice each way in which two hosts can get in each other's way.

#include "tools/lab/sim/claim_referee.hpp"

#include <gtest/gtest.h>

#include "transport/io/sim_scheduler.hpp"

namespace twinpath::sim {
namespace {

class Refereeing : public testing::Test {
protected:
    void stake(Side side, ClaimTerms terms = {}) {
        scheduler.run_for(1ms);
        referee.on_staking(side, terms);
        referee.on_staked(side);
    }

    void give_up(Side side) {
        referee.on_giving_up(side);
        referee.on_given_up(side);
    }

    void write(Side side) { referee.on_landing(referee.on_write(side)); }

    SimScheduler scheduler;
    Judge judge{scheduler};
    ClaimReferee referee{scheduler, judge, false};
};

TEST_F(Refereeing, HostsMayTakeTurnsOrShare) {
    stake(Side::first);
    write(Side::first);
    give_up(Side::first);
    stake(Side::second, {.is_shared = true});
    stake(Side::first, {.is_shared = true});
    write(Side::second);
    write(Side::first);
    EXPECT_FALSE(judge.violation());
}

TEST_F(Refereeing, SecondHolder) {
    stake(Side::first);
    stake(Side::second, {.is_shared = true});
    EXPECT_TRUE(judge.violation());
}

TEST_F(Refereeing, WriteThatOutlivesATakeOver) {
    stake(Side::first);
    const uint32_t held = referee.on_write(Side::first);
    stake(Side::second, {.takes_over = true});
    ASSERT_FALSE(judge.violation());
    referee.on_landing(held);
    EXPECT_TRUE(judge.violation());
}

TEST_F(Refereeing, OnAFreeDiskOnlyAWriteMadeBeforeTheHostHadToAskMayLand) {
    stake(Side::first);
    stake(Side::second, {.takes_over = true});
    give_up(Side::second);
    write(Side::first);
    ASSERT_FALSE(judge.violation());
    scheduler.run_for(ClaimReferee::kTimeToAsk + 1us);
    write(Side::first);
    EXPECT_TRUE(judge.violation());
}

TEST_F(Refereeing, TwoTakeOversAtOnceThatBothGoOnWriting) {
    for (const Side side : {Side::first, Side::second}) {
        referee.on_staking(side, {.takes_over = true});
    }
    for (const Side side : {Side::first, Side::second}) {
        referee.on_staked(side);
        write(side);
    }
    ASSERT_FALSE(judge.violation());
    scheduler.run_for(1s);
    write(Side::first);
    EXPECT_TRUE(judge.violation());
}

TEST_F(Refereeing, RefusalWithoutARival) {
    stake(Side::first);
    referee.on_staking(Side::first, {});
    referee.on_refused(Side::first);
    EXPECT_TRUE(judge.violation());
}

TEST_F(Refereeing, WriteThatGetsAroundAUsersReservation) {
    ClaimReferee guarded(scheduler, judge, true);
    guarded.on_staking(Side::first, {.is_shared = true});
    guarded.on_staked(Side::first);
    ASSERT_FALSE(judge.violation());
    guarded.on_landing(guarded.on_write(Side::first));
    EXPECT_TRUE(judge.violation());
}

}  // namespace
}  // namespace twinpath::sim
