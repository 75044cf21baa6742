#include "tools/lab/sim/last_round.hpp"

#include "tools/lab/sim/inspection.hpp"

namespace twinpath::sim {

void play_last_round(const Scheduler& scheduler, Cluster& cluster, Judge& judge,
                     const Await& await) {
    Contest& contest = *cluster.contest;
    Contender& first = contest.first;
    Contender& second = contest.second;
    const auto expect = [&](const Contender& who, std::string_view step, bool works) {
        await(step, [&] { return !who.is_busy(); });
        if (who.failure().empty() != works) {
            judge.fail(Rule::one_writer,
                       fmt::format("with no fault in force, {} {}", step,
                                   works ? "failed: " + who.failure() : "worked"));
        }
        await(step, [] { return true; });
    };
    // A user's reservation lets only sharers attach, and none of them write.
    const bool is_free =
        cluster.settings.contest->users_mark != ContestOptions::UsersMark::reservation;
    const auto stake_and_write = [&](Contender& who, std::string_view step, bool takes_over) {
        who.stake({.is_shared = !is_free, .takes_over = takes_over});
        expect(who, step, true);
        who.write();
        expect(who, "a holder's write", is_free);
    };
    const auto restart_second_host = [&] {
        cluster.crash_second_host();
        cluster.start_second_host();
        await("the second host's paths", [&] { return is_whole(cluster); });
    };

    stake_and_write(first, "a take-over", true);
    restart_second_host();
    second.stake({});
    expect(second, "a stake on a disk that is held", false);
    stake_and_write(second, "a take-over", true);
    restart_second_host();
    stake_and_write(second, "a stake after a crash", false);
    second.give_up();
    expect(second, "giving up", true);
    await("the first host to be due to ask",
          [&, due = scheduler.now() + ClaimReferee::kTimeToAsk] { return scheduler.now() > due; });
    first.write();
    expect(first, "a write of the host that was thrown out", false);
    first.give_up();
    expect(first, "giving up", true);
    stake_and_write(first, "a stake on a free disk", false);
    first.give_up();
    expect(first, "giving up", true);
    contest.check_only_users_mark();
    cluster.stop_second_host();
}

}  // namespace twinpath::sim
