#include <fmt/core.h>

#include "mpio/disk/latency_histogram.hpp"
#include "test/support/results.hpp"
#include "tools/monitor/metrics.hpp"
#include "tools/monitor/top.hpp"
#include "transport/io/bytes.hpp"

namespace twinpath::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

std::string status_with(int reads, int retransmitted, const std::string& buckets) {
    const std::string latency = R"("latency": {"seconds": 1.5, "buckets": {)" + buckets + "}}";
    return fmt::format(R"({{"role": "initiator", "events": {{}}, "hcas": [], "disks": [{{
        "wwid": "36001", "lun": 0, "state": "healthy", "note": "", "requests_in_flight": 9, {0},
        "paths": [{{"id": "a\"\u001b", "state": "active", "in_flight": 4, "reads": {1},
                    "read_bytes": {2}, "retransmitted_packets": {3}, {0}}}]}}]}})",
                       latency, reads, reads * kMiB / 4, retransmitted);
}

TEST(LatencyHistogram, EachLatencyFallsBelowItsBucketsLimit) {
    using mpio::LatencyHistogram;
    LatencyHistogram histogram;
    for (size_t bucket = 0; bucket < LatencyHistogram::kBuckets; ++bucket) {
        histogram.add(LatencyHistogram::limit_of(bucket) - 1ns);
        histogram.add(LatencyHistogram::limit_of(bucket));
    }
    EXPECT_EQ(histogram.counts.front(), 1U);
    EXPECT_EQ(std::ranges::count(histogram.counts, 2U), LatencyHistogram::kBuckets - 2);
    EXPECT_EQ(histogram.counts.back(), 3U);
}

TEST(Top, ShowsOnlyTheLastInterval) {
    monitor::Top top;
    must(top.add_sample(status_with(1000, 500, R"("16": 1000, "999999": 5)"), 10s));
    // The path has logged in again, so its retransmissions count from 0.
    must(top.add_sample(
        status_with(1200, 60, R"("16": 1000, "128": 150, "512": 49, "2048": 1, "999999": 5)"),
        12s));
    ASSERT_EQ(top.tables().size(), 3U);
    EXPECT_THAT(top.tables()[1].text,
                ContainsRegex("healthy +100 +25 +128us +512us +2.05ms +9 +30 +0$"));
    EXPECT_THAT(top.tables()[2].text, HasSubstr(R"(a"\x1b)"));
    EXPECT_THAT(top.frame(3, "").back().text, HasSubstr("2 more lines"));
    EXPECT_TRUE(fails_with(top.add_sample(R"({"role": 3})", 13s), Errc::malformed));
}

TEST(Metrics, HistogramsAccumulateAndLabelsAreEscaped) {
    const std::string text = must(
        monitor::metrics_text(status_with(7, 0, R"("5": 1, "32": 2, "40": 4, "134217728": 8)")));
    const std::string bucket = R"(twinpath_disk_request_duration_seconds_bucket{wwid="36001",le=)";
    for (const char* sample : {"\"1.6e-05\"} 1\n", "\"3.2e-05\"} 3\n", "\"6.4e-05\"} 7\n",
                               "\"67.108864\"} 7\n", "\"+Inf\"} 15\n"}) {
        EXPECT_THAT(text, HasSubstr(bucket + sample));
    }
    EXPECT_THAT(text, HasSubstr(R"(twinpath_path_reads_total{wwid="36001",path="a\"\\x1b"} 7)"));
}

TEST(Line, IsCutBetweenCharacters) {
    EXPECT_EQ((monitor::Line{"aéb", monitor::Tone::bad}.shown(false, 2)), "aé");
    EXPECT_EQ((monitor::Line{"ab", monitor::Tone::bad}.shown(true, 1)), "\x1b[31ma\x1b[m");
}

}  // namespace
}  // namespace twinpath::test
