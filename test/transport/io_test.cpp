#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "transport/io/address.hpp"
#include "transport/io/random.hpp"
#include "transport/io/sim_scheduler.hpp"
#include "transport/io/text.hpp"

namespace twinpath::test {
namespace {

using testing::ElementsAre;

TEST(Bytes, BigEndianFieldsPutTheHighByteFirst) {
    EXPECT_EQ(to_hex(bytes_of(Be24(0x010203))), "010203");
    EXPECT_EQ(load<Be64>(from_hex("0102030405060708"))->get(), 0x0102030405060708U);
}

TEST(Bytes, LoadRefusesToReadPastTheEnd) {
    EXPECT_FALSE(load<Be32>(from_hex("01020304"), 1));
    EXPECT_FALSE(load<Be32>(from_hex("01020304"), SIZE_MAX));
}

TEST(Text, ControlsAndBrokenUtf8AreEscapedAndOtherTextIsKept) {
    EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
    EXPECT_EQ(printable("d\xc3\xa9j\xc3\xa0"), "d\xc3\xa9j\xc3\xa0");
    EXPECT_EQ(printable("\xc2\x9b\xff\xe2\x82"), "\\xc2\\x9b\\xff\\xe2\\x82");
}

TEST(Endpoint, ParsesEachFormAndPrintsItBack) {
    EXPECT_EQ(must(Endpoint::parse("127.0.0.1", 5555)).to_string(), "127.0.0.1:5555");
    EXPECT_EQ(must(Endpoint::parse("127.0.0.1:7", 5555)).to_string(), "127.0.0.1:7");
    EXPECT_EQ(must(Endpoint::parse("fd00::1", 5555)).to_string(), "[fd00::1]:5555");
    EXPECT_EQ(must(Endpoint::parse("[fd00::1]:7", 5555)).to_string(), "[fd00::1]:7");
}

TEST(Endpoint, NamesWhatIsWrong) {
    for (const char* text : {"", ":1", "host", "1.2.3", "[]:1"}) {
        EXPECT_TRUE(fails_with(Endpoint::parse(text, 1), Errc::invalid_argument, "IP address"));
    }
    for (const char* text : {"1.2.3.4:", "1.2.3.4:0", "1.2.3.4:65536", "1.2.3.4:5x"}) {
        EXPECT_TRUE(fails_with(Endpoint::parse(text, 1), Errc::invalid_argument, "not a port"));
    }
}

TEST(Scheduler, TimersFireInDeadlineOrderWhateverIsCancelled) {
    SimScheduler scheduler;
    Random random(1);
    std::vector<Instant> fired;
    std::vector<std::unique_ptr<Timer>> timers;
    std::vector<Instant> expected;
    for (int i = 0; i < 500; ++i) {
        timers.push_back(
            std::make_unique<Timer>(scheduler, [&] { fired.push_back(scheduler.now()); }));
        timers.back()->arm_after(Duration(random.below(1000)));
    }
    for (auto& timer : timers) {
        if (random.chance(0.3)) {
            timer.reset();
        } else {
            expected.push_back(timer->deadline());
        }
    }
    scheduler.run_for(1s);
    std::sort(expected.begin(), expected.end());
    EXPECT_EQ(fired, expected);
}

TEST(Scheduler, LateWorkRunsOnceAfterAllNormalWork) {
    SimScheduler scheduler;
    std::vector<std::string> order;
    Deferred late(scheduler, [&] { order.emplace_back("late"); }, Deferred::Order::late);
    Deferred second(scheduler, [&] { order.emplace_back("second"); });
    Deferred first(scheduler, [&] {
        order.emplace_back("first");
        second.schedule();
        late.schedule();
    });
    late.schedule();
    first.schedule();
    scheduler.run_for(0s);
    EXPECT_THAT(order, ElementsAre("first", "second", "late"));
}

}  // namespace
}  // namespace twinpath::test
