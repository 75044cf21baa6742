#include "test/support/results.hpp"
#include "tools/lab/player.hpp"
#include "tools/lab/rig.hpp"
#include "tools/lab/scenario_files.hpp"
#include "transport/io/sim_scheduler.hpp"

namespace twinpath::lab {
namespace {

using test::fails_with;
using test::must;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr Rig kLabRig{.hcas = 2,
                      .has_target_control = true,
                      .has_target_process = true,
                      .target_luns = 1,
                      .target_ports = 2};

// Plays a scenario in virtual time, against paths that `down` fails and `clear` mends. After
// `cut` they seem well, but do not answer.
struct Performance {
    explicit Performance(std::string_view text, uint64_t seed = 1)
        : player(scheduler, must(parse_scenario(text, "test")), seed,
                 std::bind_front(&Performance::inject, this)) {}

    void inject(const Fault& fault, const Player::Done& done) {
        injected.push_back(std::to_string((scheduler.now() - start) / 1ms) + " " +
                           fault.to_string());
        if (fault.name() == "down" || (fault.name() == "clear" && notices_mending)) {
            observation.paths[0].condition =
                fault.mends() ? PathCondition::active : PathCondition::failed;
        }
        if (fault.name() == "cut") {
            observation.paths[0].has_answered = false;
        }
        done(fault.name() == "busy" ? Error{Errc::rejected, "refused"} : Result<void>{});
    }

    bool play(Duration limit = 1min) {
        const auto has_finished = [this] {
            observation.asked_at = player.asked_at();
            player.advance(observation, writes);
            return player.is_finished();
        };
        return scheduler.run_until(has_finished, limit);
    }

    std::vector<std::string> score(const Recording& recording = {}) const {
        std::vector<std::string> lines;
        for (const Outcome& outcome : player.outcomes(recording)) {
            lines.push_back(std::to_string(outcome.line) + " " +
                            std::string(name_of(outcome.status)) + ": " + outcome.detail);
        }
        return lines;
    }

    SimScheduler scheduler;
    Instant start = scheduler.now();
    Observation observation{.paths = {{.id = "a", .hca = "hca0", .has_answered = true}}};
    bool notices_mending = true;
    uint64_t writes = 0;
    std::vector<std::string> injected;
    Player player;
};

TEST(ScenarioTest, EveryShippedOneFitsTheLab) {
    std::vector<std::string_view> names;
    for (const ShippedScenario& shipped : shipped_scenarios()) {
        names.push_back(shipped.name);
        Scenario scenario = must(load_scenario(std::string(shipped.name)));
        EXPECT_EQ(must(fit_to_rig(scenario, kLabRig)), 0U) << shipped.name;
        EXPECT_NE(scenario.title, "");
        EXPECT_FALSE(scenario.expectations.empty());
    }
    EXPECT_THAT(
        names, testing::IsSupersetOf({"cable-pull", "rolling", "flap", "brownout", "all-paths-down",
                                      "target-restart", "ghost-write", "chaos"}));
}

TEST(ScenarioTest, ReadsAFileHoweverItWasTyped) {
    for (const char* text : {
             "# Title\nat 1s hca0 cut\n\nafter 2s hca0 clear\n",
             "\xef\xbb\xbf# Title\r\nat 1s hca0 cut\r\n\r\nafter 2s hca0 clear",
             "#\tTitle \rAT\t1S  HCA0\tCut#why\r # more\r\tafter\xc2\xa0"
             "2000ms hca0 clear \r",
         }) {
        Performance performance(text);
        ASSERT_TRUE(performance.play());
        EXPECT_THAT(performance.injected, ElementsAre("1000 hca0 cut", "3000 hca0 clear"));
        EXPECT_EQ(performance.player.scenario().title, "Title");
        EXPECT_EQ(performance.player.scenario().steps.back().source.line, 4U);
    }
}

TEST(ScenarioTest, ReadsUtf16) {
    std::string text = "\xff\xfe";
    for (const char letter : std::string_view("at 1s hca0 cut\r\n")) {
        text += {letter, '\0'};
    }
    EXPECT_EQ(must(parse_scenario(text, "f")).steps.at(0).source.text, "at 1s hca0 cut");
}

TEST(ScenarioTest, NamesTheLineAndCauseOfAMistake) {
    const std::vector<std::pair<std::string, std::string>> mistakes{
        {"# nothing", "f:1: there is no step"},
        {"\nat 1 hca0 cut", "f:2: '1' is not a time"},
        {"at 1s", "f:1: 'at' needs a time and a step"},
        {"at 2s hca0 cut\r\nat 1s hca0 clear", "f:2: the steps before this take until 2s"},
        {"hca0 cutt", "qp-error, remove, release, clear"},
        {"target explode", "alua, freeze, crash, restart, clear"},
        {"hca0 loss 200%", "not a percentage"},
        {"hca0 qp-error for 1s", "strikes once"},
        {"hca0 loss 1% seed -1", "not a seed"},
        {"target hold-write count 0", "give 1 to 64"},
        {"target restart for 1s", "write it like: target restart"},
        {"all remove", "one HCA"},
        {"eth0 cut", "'eth0' does not belong here"},
        {"\x1b[2J", "'\\x1b[2j' does not belong here"},
        {"expect", "that is not an expectation"},
        {"expect disk up", "'up' is not a state of a disk"},
        {"at 1s expect no errors", "expected of the whole run"},
        {"or hca0 cut", "put it after a fault"},
        {"hca0 cut\nrepeat", "f:2: a round that repeats must take at least 10ms"},
        {"wait 1s\nrepeat 0 times", "no number of rounds"},
        {"wait 1s\nrepeat\nhca0 cut", "f:3: nothing is done after 'repeat'"},
        {"wait 8000h\nwait 8000h", "f:2: the steps take more than a year"},
        {std::string("w\0a\0", 4), "save it as UTF-8"},
    };
    for (const auto& [text, message] : mistakes) {
        EXPECT_TRUE(fails_with(parse_scenario(text, "f"), Errc::invalid_argument, message)) << text;
    }
}

TEST(ScenarioTest, RefusesWhatTheRigLacksButDropsOnlyAChoice) {
    const auto fit = [](std::string_view text, const Rig& rig) {
        Scenario scenario = must(parse_scenario(text, "f"));
        return fit_to_rig(scenario, rig);
    };
    const Errc usage = Errc::invalid_argument;
    EXPECT_TRUE(fails_with(fit("hca0 cut\nor hca2 cut", kLabRig), usage, "f:2: there is no HCA"));
    EXPECT_TRUE(fails_with(fit("expect hca01 up", kLabRig), usage, "no HCA named 'hca01'"));
    EXPECT_TRUE(fails_with(fit("expect hca2 never fails", kLabRig), usage, "no HCA"));
    EXPECT_TRUE(fails_with(fit("target busy lun 1", kLabRig), usage, "no LUN 1"));
    EXPECT_TRUE(fails_with(fit("target logout port 2", kLabRig), usage, "no port 2"));
    EXPECT_TRUE(fails_with(fit("target freeze", {.hcas = 1}), usage, "only 'twinpath lab'"));
    EXPECT_EQ(must(fit("target freeze\nor hca0 cut\nor target busy", {.hcas = 1})), 2U);
}

TEST(PlayerTest, WaitsForAnExpectationAndGoesOnAfterAFailure) {
    Performance performance(
        "hca0 down\nexpect hca0 failed\nexpect hca0 up within 2s\ntarget busy\nat 1s hca0 clear\n"
        "expect hca1 removed");
    ASSERT_TRUE(performance.play());
    EXPECT_THAT(performance.injected,
                ElementsAre("0 hca0 down", "2000 target busy", "2000 hca0 clear"));
    EXPECT_THAT(performance.score(),
                ElementsAre("2 passed: after 0ms", "3 failed: it was failed after 2s",
                            "4 failed: refused", "6 passed: after 0ms"));
}

TEST(PlayerTest, FailsAScenarioThatDidNotReachItsEnd) {
    Performance performance("wait for writes\nexpect hca0 up");
    ASSERT_FALSE(performance.play());
    EXPECT_THAT(performance.score(), ElementsAre("2 not reached: ", "0 failed: stopped at line 1"));
    performance.writes = 1;
    EXPECT_TRUE(performance.play());
}

TEST(PlayerTest, KeepsTheFirstFailureOfARepeatedLine) {
    Performance performance("expect hca0 failed\nat 1s hca0 down\nrepeat 3 times");
    ASSERT_TRUE(performance.play());
    EXPECT_THAT(performance.injected,
                ElementsAre("1000 hca0 down", "2000 hca0 down", "3000 hca0 down"));
    EXPECT_THAT(performance.score(), ElementsAre("1 failed: it was active after 0ms, in round 1"));
}

TEST(PlayerTest, JudgesTheWholeRun) {
    const Performance performance(
        "expect no errors\nexpect errors\nexpect stall under 1s\nexpect stall under 3s\n"
        "expect hca0 never fails\nexpect hca1 never fails");
    const Recording recording{.paths = {{"a", "hca0", 0, 2}, {"b", "hca1"}},
                              .requests = {.count = 9, .errors = 1, .longest = 2s},
                              .workload_requests = 9};
    EXPECT_THAT(performance.score(recording),
                ElementsAre("1 failed: 1 of 9 requests failed", "2 passed: 1 of 9 requests failed",
                            "3 failed: the longest request took 2s",
                            "4 passed: the longest request took 2s", "5 failed: 2 failures",
                            "6 passed: 0 failures"));
}

TEST(PlayerTest, AGoodStateNeedsAnAnswerFromAfterTheFault) {
    Performance performance(
        "expect disk healthy\nhca0 cut\nexpect disk healthy\nexpect hca0 up within 1s");
    ASSERT_TRUE(performance.play());
    EXPECT_THAT(
        performance.score(),
        ElementsAre(StartsWith("1 passed"),
                    "3 failed: it still seemed healthy after 2s, but a path has not answered since",
                    StartsWith("4 failed: it still seemed up after 3s")));
}

TEST(PlayerTest, ABadStateMustOutlastItsMending) {
    for (const bool recovers : {true, false}) {
        Performance performance("hca0 down\nhca0 clear\nexpect hca0 failed");
        performance.notices_mending = false;
        ASSERT_FALSE(performance.play(500ms));
        if (recovers) {
            performance.observation.paths[0].condition = PathCondition::active;
        }
        ASSERT_TRUE(performance.play());
        EXPECT_THAT(performance.score(),
                    ElementsAre(StartsWith(recovers ? "3 failed" : "3 passed")));
    }
}

TEST(PlayerTest, AfterARestartOnlyANewLoginCounts) {
    Performance performance("target restart\nexpect disk healthy within 5s");
    for (const PathCondition next : {PathCondition::failed, PathCondition::active}) {
        ASSERT_FALSE(performance.play(1s));
        performance.observation.paths[0].condition = next;
        performance.observation.disk = is_up(next) ? DiskState::healthy : DiskState::queueing;
    }
    ASSERT_TRUE(performance.play());
    EXPECT_THAT(performance.score(), ElementsAre(StartsWith("2 passed")));
}

TEST(PlayerTest, OnlyIoShowsThatAPortIsStillActive) {
    Performance performance("target alua standby\nexpect hca0 active\nexpect hca0 active");
    ASSERT_FALSE(performance.play(3s));
    performance.observation.paths[0].bytes += 512;
    ASSERT_TRUE(performance.play());
    EXPECT_THAT(performance.score(),
                ElementsAre(HasSubstr("no I/O has tried"), StartsWith("3 passed")));
}

TEST(PlayerTest, WaitingForWritesFailsIfTheWorkloadEndsFirst) {
    Performance performance("wait for writes");
    performance.player.note_workload_ended();
    ASSERT_TRUE(performance.play());
    EXPECT_THAT(performance.score(), ElementsAre("1 failed: the workload ended first"));
}

TEST(PlayerTest, AnEndlessScenarioMustHaveBegun) {
    for (const char* text : {"after 5s hca0 down\nrepeat", "wait for writes\nwait 1s\nrepeat"}) {
        Performance performance(text);
        ASSERT_FALSE(performance.play(1s));
        EXPECT_THAT(performance.score(), ElementsAre("0 failed: stopped at line 1"));
    }
}

TEST(PlayerTest, NothingIsShownOfFaultsThatNoIoMet) {
    Performance performance(
        "expect no errors\nexpect stall under 1s\nexpect hca0 never fails\nhca0 cut\ntarget "
        "hold-write");
    ASSERT_TRUE(performance.play());
    EXPECT_THAT(performance.score(),
                testing::Each(HasSubstr("failed: the workload made no request")));
    Recording recording{.faults = {{.line = 4}, {.requests = 5, .has_struck = false, .line = 5}},
                        .workload_requests = 9};
    const auto unmet = HasSubstr("failed: no I/O met a fault");
    const auto missed = StartsWith("5 failed: it struck no write");
    EXPECT_THAT(performance.score(recording), ElementsAre(unmet, unmet, unmet, missed));
    recording.faults[0].requests = 1;
    const auto passed = HasSubstr("passed");
    EXPECT_THAT(performance.score(recording), ElementsAre(passed, passed, passed, missed));
    recording.faults[1].has_struck = true;
    EXPECT_THAT(performance.score(recording), ElementsAre(passed, passed, passed));
}

TEST(PlayerTest, ChaosFollowsFromItsSeedAndNeverEnds) {
    const auto faults = [](uint64_t seed) {
        const auto all = shipped_scenarios();
        Performance performance(std::ranges::find(all, "chaos", &ShippedScenario::name)->text,
                                seed);
        EXPECT_FALSE(performance.play(1min));
        return performance.injected;
    };
    EXPECT_EQ(faults(1).size(), 85U);
    EXPECT_EQ(faults(1), faults(1));
    EXPECT_NE(faults(1), faults(2));
}

}  // namespace
}  // namespace twinpath::lab
