#include <thread>

#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "transport/io/address.hpp"
#include "transport/io/mailbox.hpp"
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

class EventLoopTest : public testing::Test {
protected:
    EventLoopTest() {
        std::array<int, 2> ends{};
        EXPECT_EQ(pipe(ends.data()), 0);
        reader = FileDescriptor(ends[0]);
        writer = FileDescriptor(ends[1]);
    }

    void start_read(IoOperation& operation) {
        operation.start(
            [this](io_uring_sqe* sqe) { io_uring_prep_read(sqe, reader.get(), &byte, 1, 0); });
    }

    std::unique_ptr<EventLoop> loop = must(EventLoop::create());
    FileDescriptor reader;
    FileDescriptor writer;
    char byte = 0;
};

TEST_F(EventLoopTest, DeliversTheResultOfAnOperation) {
    int bytes_read = 0;
    IoOperation operation(*loop, [&](int result, uint32_t) { bytes_read = result; });
    start_read(operation);
    ASSERT_EQ(write(writer.get(), "x", 1), 1);
    ASSERT_TRUE(loop->run_until([&] { return !operation.pending(); }, 5s));
    EXPECT_EQ(bytes_read, 1);
    EXPECT_EQ(byte, 'x');
}

TEST_F(EventLoopTest, ADestroyedOperationTouchesNothingAfterwards) {
    {
        IoOperation operation(*loop, [](int, uint32_t) { ADD_FAILURE() << "the handler ran"; });
        start_read(operation);
        loop->run_for(1ms);
    }
    ASSERT_EQ(write(writer.get(), "x", 1), 1);
    loop->run_for(5ms);
    EXPECT_EQ(byte, 0);
}

// The kernel can set the flag from another core just after the work was collected.
TEST_F(EventLoopTest, SleepsThoughTheKernelHasLeftItsFlagOfPendingWorkSet) {
    *UringLoop::of(*loop).ring().sq.kflags |= IORING_SQ_TASKRUN;
    int passes = 0;
    loop->run_until([&] { return ++passes < 0; }, 20ms);
    EXPECT_LT(passes, 10);
}

TEST_F(EventLoopTest, AMailboxRunsMessagesOnTheLoopsThread) {
    const auto mailbox = must(Mailbox::create(*loop));
    std::thread::id ran_on;
    const std::jthread sender([&] { mailbox->post([&] { ran_on = std::this_thread::get_id(); }); });
    EXPECT_TRUE(loop->run_until([&] { return ran_on == std::this_thread::get_id(); }, 5s));
}

}  // namespace
}  // namespace twinpath::test
