#include "hca_emu/link/link_fault.hpp"

#include "test/support/results.hpp"
#include "transport/io/bytes.hpp"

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
