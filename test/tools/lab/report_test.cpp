#include "tools/lab/report/report.hpp"

#include "test/support/results.hpp"

namespace twinpath::lab {
namespace {

class RecorderTest : public testing::Test {
protected:
    void observe_at(Duration time) { recorder.observe(seen, Instant(time)); }

    void change_at(Duration time, PathCondition first_path, bool has_doubt = false) {
        seen.paths[0].condition = first_path;
        seen.has_doubt = has_doubt;
        observe_at(time);
    }

    void fault_at(Duration time, const std::vector<std::string>& words) {
        observe_at(time);
        recorder.note_fault(test::must(parse_fault(words)), Instant(time));
    }

    Observation seen{.paths = {{"a", "hca0"}, {"b", "hca1"}}};
    Recorder recorder{Instant()};
    const Recording& recording = recorder.recording();
};

TEST_F(RecorderTest, TimesDetectionFencingAndRecoveryOfTheFaultThatStruck) {
    fault_at(1000ms, {"hca0", "cut"});
    fault_at(1001ms, {"hca1", "loss", "1%", "for", "1s"});
    fault_at(1002ms, {"target", "slow", "1ms", "for", "1s"});
    change_at(1006ms, PathCondition::suspect);
    change_at(1036ms, PathCondition::failed, true);
    change_at(1038ms, PathCondition::failed);
    recorder.note_request(39ms, true, false, Instant(1039ms));
    fault_at(2000ms, {"all", "clear"});
    change_at(2300ms, PathCondition::standby);
    EXPECT_FALSE(recorder.is_calm());
    observe_at(3s);
    EXPECT_TRUE(recorder.is_calm());
    recorder.note_request(1s, true, false, Instant(5s));

    ASSERT_EQ(recording.faults.size(), 3U);
    const FaultRecord& cut = recording.faults[0];
    EXPECT_EQ(cut.end, 2s);
    EXPECT_EQ(cut.detect, 36ms);
    EXPECT_EQ(cut.fence, 2ms);
    EXPECT_EQ(cut.recover, 300ms);
    EXPECT_EQ(cut.longest_request, 39ms);
    for (const FaultRecord& harmless : std::span(recording.faults).subspan(1)) {
        EXPECT_FALSE(harmless.detect || harmless.fence || harmless.recover) << harmless.text;
    }
    EXPECT_EQ(recording.paths[0].failures, 1U);
    EXPECT_EQ(recording.paths[1].failures, 0U);
}

TEST_F(RecorderTest, AFaultIsMetOnlyByTheWorkloadsRequestsWhileItLasts) {
    recorder.note_request(1ms, true, false, Instant(900ms));
    fault_at(1s, {"hca0", "cut", "for", "100ms"});
    recorder.set_workload_running(false);
    recorder.note_request(1ms, true, false, Instant(1050ms));
    recorder.set_workload_running(true);
    recorder.note_request(1ms, false, false, Instant(1150ms));
    EXPECT_FALSE(recording.faults.at(0).has_met_io());
    recorder.note_request(70ms, false, false, Instant(1160ms));
    EXPECT_TRUE(recording.faults.at(0).has_met_io());
    EXPECT_EQ(recording.workload_requests, 3U);
    EXPECT_EQ(recording.workload_writes, 1U);
}

TEST_F(RecorderTest, AFaultThatIsOverIsNotChargedWithTheNextOnesStall) {
    fault_at(1s, {"hca0", "cut", "for", "100ms"});
    recorder.note_request(15ms, true, false, Instant(1020ms));
    fault_at(1200ms, {"all", "down", "for", "50ms"});
    recorder.note_request(60ms, true, false, Instant(1255ms));
    EXPECT_EQ(recording.faults.at(0).longest_request, 15ms);
    EXPECT_EQ(recording.faults.at(1).longest_request, 60ms);
}

TEST_F(RecorderTest, StaysBoundedAndKeepsItsTotalsInALongRun) {
    constexpr uint64_t kSeconds = 6000;
    observe_at(0s);
    for (Duration time = 0s; time < kSeconds * 1s; time += 1s) {
        seen.paths[1].bytes += 10;
        fault_at(time, {"hca0", "qp-error"});
        change_at(time + 1ms, PathCondition::failed);
        change_at(time + 2ms, PathCondition::active);
        recorder.note_request(1ms, true, false, Instant(time + 3ms));
    }
    EXPECT_LE(recording.samples.size(), Recording::kMaxSamples);
    EXPECT_EQ(recording.faults.size(), Recording::kMaxFaults);
    EXPECT_EQ(recording.faults_injected, kSeconds);
    uint64_t bytes = 0;
    uint64_t requests = 0;
    for (const Sample& sample : recording.samples) {
        bytes += sample.paths[1].bytes;
        requests += sample.requests.count;
        EXPECT_EQ(sample.paths[0].condition, PathCondition::failed) << "the worst is kept";
    }
    EXPECT_EQ(bytes, 10 * kSeconds);
    EXPECT_EQ(requests, kSeconds);
}

TEST_F(RecorderTest, ReportsKeepAUsersTextAsText) {
    fault_at(1s, {"hca0", "cut"});
    const std::string text = "<script>\"&'";
    const Report report{.scenario = text,
                        .title = text,
                        .command = text,
                        .notes = {text},
                        .outcomes = {{text, 1, Outcome::Status::failed, text}},
                        .recording = recording};
    for (const std::string& markup : {as_html(report), as_junit(report)}) {
        EXPECT_THAT(markup, testing::Not(testing::HasSubstr("<script")));
        EXPECT_THAT(markup, testing::HasSubstr("&#60;script&#62;&#34;&#38;&#39;"));
    }
    EXPECT_THAT(as_json(report), testing::HasSubstr(R"("command": "<script>\"&'")"));
    EXPECT_THAT(as_summary(report), testing::HasSubstr("FAILED"));
}

TEST_F(RecorderTest, ARunWithNothingInItStillHasAChart) {
    const std::string html = as_html({.recording = recording});
    EXPECT_THAT(html, testing::HasSubstr("</svg>"));
    EXPECT_THAT(html, testing::Not(testing::ContainsRegex("[\", -](nan|inf)[\", ]")));
}

}  // namespace
}  // namespace twinpath::lab
