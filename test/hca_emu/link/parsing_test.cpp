#include "hca_emu/link/link_fault.hpp"
#include "test/support/results.hpp"
#include "transport/io/bytes.hpp"
#include "transport/io/units.hpp"

namespace twinpath::test {
namespace {

using emu::FaultDirection;
using emu::FaultKind;
using emu::LinkFault;

Result<LinkFault> parse(const std::string& line) {
    std::istringstream stream(line);
    const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
    return emu::parse_link_fault(words);
}

TEST(Units, DurationsTakeAnyUnitAndFractions) {
    EXPECT_EQ(must(parse_duration("250us")), 250us);
    EXPECT_EQ(must(parse_duration("50MS")), 50ms);
    EXPECT_EQ(must(parse_duration("0.3s")), 300ms);
    EXPECT_EQ(must(parse_duration(".5m")), 30s);
    EXPECT_EQ(must(parse_duration("2h")), 2h);
    EXPECT_EQ(must(parse_duration("5 s")), 5s);
    EXPECT_EQ(must(parse_duration("0s")), 0s);
}

TEST(Units, MalformedDurationsAreRefused) {
    for (const char* text : {"", "5", "s", ".s", "-1s", "1e3s", "infs", "1.2.3s", "5 5s", "1d"}) {
        EXPECT_TRUE(fails_with(parse_duration(text), Errc::invalid_argument, "like 50ms")) << text;
    }
    EXPECT_TRUE(fails_with(parse_duration("9999999999999h"), Errc::invalid_argument, "too long"));
}

TEST(Units, SizesAreBinary) {
    EXPECT_EQ(must(parse_size("4096")), 4096U);
    EXPECT_EQ(must(parse_size("512B")), 512U);
    EXPECT_EQ(must(parse_size("256M")), 256 * kMiB);
    EXPECT_EQ(must(parse_size("1GiB")), kGiB);
    EXPECT_EQ(must(parse_size("1gb")), kGiB);
    EXPECT_EQ(must(parse_size("3T")), 3072 * kGiB);
    EXPECT_EQ(must(parse_size("18446744073709551615")), UINT64_MAX);
}

TEST(Units, MalformedAndOverflowingSizesAreRefused) {
    for (const char* text : {"", "M", "-1", "1.5G", "1X", "1Mx", "0x10", "1ib"}) {
        EXPECT_TRUE(fails_with(parse_size(text), Errc::invalid_argument, "not a size")) << text;
    }
    for (const char* text : {"18446744073709551616", "16777216T", "16384P"}) {
        EXPECT_TRUE(fails_with(parse_size(text), Errc::invalid_argument, "too large")) << text;
    }
}

TEST(Units, PercentagesBecomeFractions) {
    EXPECT_DOUBLE_EQ(must(parse_percentage("0.5%")), 0.005);
    EXPECT_DOUBLE_EQ(must(parse_percentage("100%")), 1);
    for (const char* text : {"", "%", "1", "101%", "-1%", "nan%", "1%%"}) {
        EXPECT_TRUE(fails_with(parse_percentage(text), Errc::invalid_argument, "0% to 100%"));
    }
}

TEST(LinkFaultParser, ReadsValuesAndModifiersInAnyOrderAndCase) {
    EXPECT_EQ(must(parse("DELAY for 2s Out 5ms jitter 1MS")),
              (LinkFault{.kind = FaultKind::delay,
                         .direction = FaultDirection::out,
                         .time = 5ms,
                         .jitter = 1ms,
                         .duration = 2s}));
    EXPECT_EQ(must(parse("bandwidth 100M")).bytes, 100 * kMiB);
    EXPECT_DOUBLE_EQ(must(parse("loss 1%")).probability, 0.01);
}

TEST(LinkFaultParser, ReadsBackWhatAFaultPrints) {
    for (const char* line : {"down", "cut out", "loss 1% in", "delay 5ms jitter 1ms", "reorder 7%",
                             "duplicate 0.1%", "corrupt 100% for 2s", "bandwidth 100M/s",
                             "drop-large 2K", "drop-large 1500", "flap 500ms", "hold out"}) {
        EXPECT_EQ(must(parse(line)).to_string(), line);
    }
}

TEST(LinkFaultParser, NamesTheMistakeAndTheValidForm) {
    const std::pair<const char*, const char*> cases[] = {
        {"", "no fault is named; write one of: down, cut, loss 1%"},
        {"melt\x1b", "'melt\\x1b' is not a link fault"},
        {"loss", "loss needs a value; write it like: loss 1% [in|out] [for 2s]"},
        {"loss 5", "'5' is not a percentage"},
        {"loss 1% 2%", "'2%' does not belong"},
        {"loss 1% jitter 1ms", "'jitter' does not belong"},
        {"cut in out", "'out' does not belong"},
        {"down out", "write it like: down [for 2s]"},
        {"cut for", "'for' needs a time"},
        {"cut for 2", "'2' is not a time"},
        {"cut for 0s", "longer than 0s"},
        {"delay 1ms jitter 2ms", "jitter cannot be more than the delay"},
        {"bandwidth 0", "above 0"},
        {"flap 0s", "at least 1ms"},
    };
    for (const auto& [line, message] : cases) {
        EXPECT_TRUE(fails_with(parse(line), Errc::invalid_argument, message)) << line;
    }
}

}  // namespace
}  // namespace twinpath::test
