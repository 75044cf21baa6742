#include "transport/io/units.hpp"

#include "test/support/results.hpp"
#include "transport/io/bytes.hpp"
#include "transport/io/spelling.hpp"

namespace twinpath::test {
namespace {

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

TEST(Units, DigitsMustBeAllThereIsAndFit) {
    EXPECT_EQ(parse_digits<uint16_t>("65535"), 65535);
    EXPECT_EQ(parse_digits<uint64_t>("fF", 16), 255U);
    for (const char* text : {"", "65536", "-1", "+1", " 1", "1 ", "1.0", "0x1"}) {
        EXPECT_EQ(parse_digits<uint16_t>(text), std::nullopt) << text;
    }
}

TEST(Units, AChoiceIgnoresCaseAndItsRefusalListsTheOthers) {
    constexpr std::array<std::string_view, 3> kNames{"red", "green", "blue"};
    EXPECT_EQ(must(find_choice("Green", kNames, "a colour")), 1U);
    EXPECT_TRUE(fails_with(find_choice("re\n", kNames, "a colour"), Errc::invalid_argument,
                           "'re\\x0a' is not a colour; choose red, green or blue"));
    EXPECT_TRUE(fails_with(find_choice("gren", kNames, "a colour"), Errc::invalid_argument,
                           "or blue; did you mean 'green'?"));
}

TEST(Spelling, SuggestsOnlyWhatIsNear) {
    const std::vector<std::string> names{"path", "path-timeout", "policy", "no-path-timeout"};
    EXPECT_EQ(did_you_mean("PAHT", names), "; did you mean 'path'?");
    EXPECT_EQ(did_you_mean("nopathtimeout", names), "; did you mean 'no-path-timeout'?");
    EXPECT_EQ(did_you_mean("colour", names), "");
}

}  // namespace
}  // namespace twinpath::test
