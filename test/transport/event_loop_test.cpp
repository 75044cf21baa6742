#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <deque>
#include <thread>

#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "transport/io/epoll_backend.hpp"
#include "transport/io/mailbox.hpp"
#include "transport/io/random.hpp"
#include "transport/io/uring_backend.hpp"

namespace twinpath::test {
namespace {

// An operation that keeps its last result.
struct Probe {
    explicit Probe(EventLoop& loop) : operation(loop, [this](int outcome) { result = outcome; }) {}

    std::optional<int> result;
    IoOperation operation;
};

class EachBackend : public testing::TestWithParam<IoBackendKind> {
protected:
    void SetUp() override {
        if (GetParam() == IoBackendKind::epoll) {
            loop = std::make_unique<SystemLoop>(must(EpollBackend::open()));
        } else if (auto uring = UringBackend::open()) {
            loop = std::make_unique<SystemLoop>(*std::move(uring));
        } else {
            GTEST_SKIP() << uring.error().message;
        }
        connect();
    }

    void connect() {
        std::array<int, 2> ends{};
        ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
        near = FileDescriptor(ends[0]);
        far = FileDescriptor(ends[1]);
    }

    void send_byte() const { ASSERT_EQ(write(far.get(), "x", 1), 1); }

    std::optional<int> await(const Probe& probe) const {
        loop->run_until([&] { return !probe.operation.pending(); }, 5s);
        return probe.result;
    }

    std::optional<int> run(const io::Request& request) const {
        Probe probe(*loop);
        probe.operation.start(request);
        return await(probe);
    }

    std::unique_ptr<SystemLoop> loop;
    FileDescriptor near;
    FileDescriptor far;
    FileDescriptor file{memfd_create("test", MFD_CLOEXEC)};
    std::array<std::byte, 1> byte{};
};

INSTANTIATE_TEST_SUITE_P(, EachBackend,
                         testing::Values(IoBackendKind::io_uring, IoBackendKind::epoll),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST_P(EachBackend, AReceiveWaitsForDataEvenOnASocketThatBlocks) {
    Probe receive(*loop);
    receive.operation.start(io::Receive{near.get(), byte});
    loop->run_for(1ms);
    EXPECT_FALSE(receive.result);
    send_byte();
    EXPECT_EQ(await(receive), 1);
    EXPECT_EQ(byte[0], std::byte{'x'});
}

TEST_P(EachBackend, ADestroyedOperationTouchesNothingAfterwards) {
    {
        IoOperation operation(*loop, [](int) { ADD_FAILURE() << "the handler ran"; });
        operation.start(io::Receive{near.get(), byte});
        loop->run_for(1ms);
    }
    send_byte();
    loop->run_for(5ms);
    EXPECT_EQ(byte[0], std::byte{0});
}

TEST_P(EachBackend, AnInterruptedReceiveSaysSoAndLeavesTheData) {
    Probe receive(*loop);
    receive.operation.start(io::Receive{near.get(), byte});
    loop->run_for(1ms);
    receive.operation.interrupt();
    EXPECT_EQ(await(receive), -ECANCELED);
    send_byte();
    EXPECT_EQ(run(io::Receive{near.get(), byte}), 1);
}

TEST_P(EachBackend, OperationsOnOneSocketEachWaitForTheirOwnEvent) {
    const std::vector<std::byte> filling(kMiB);
    while (send(near.get(), filling.data(), filling.size(), MSG_DONTWAIT) > 0) {
    }
    Probe receive(*loop);
    Probe sending(*loop);
    receive.operation.start(io::Receive{near.get(), byte});
    sending.operation.start(io::Send{near.get(), filling});
    loop->run_for(1ms);
    send_byte();
    EXPECT_EQ(await(receive), 1);
    EXPECT_FALSE(sending.result);
    far.close();
    EXPECT_LT(await(sending).value_or(0), 0);
}

TEST_P(EachBackend, AFileThatLivesOnElsewhereIsNotTakenForTheNextWithItsNumber) {
    Probe poll(*loop);
    poll.operation.start(io::Poll{near.get(), POLLIN});
    loop->run_for(1ms);
    poll.operation.cancel();
    const FileDescriptor earlier_near(dup(near.get()));
    const FileDescriptor earlier_far = std::move(far);
    const FileDescriptor number = std::move(near);
    connect();
    dup2(near.get(), number.get());

    poll.operation.start(io::Poll{number.get(), POLLIN});
    ASSERT_EQ(write(earlier_far.get(), "x", 1), 1);
    loop->run_for(2ms);
    EXPECT_FALSE(poll.result);
    send_byte();
    EXPECT_EQ(await(poll), POLLIN);
}

TEST_P(EachBackend, ARegularFileIsAlwaysReadable) {
    EXPECT_EQ(run(io::Poll{file.get(), POLLIN}).value_or(0) & POLLIN, POLLIN);
}

TEST_P(EachBackend, AFileIsWrittenClearedSyncedAndRead) {
    constexpr auto kCached = io::Caching::cached;
    std::vector<std::byte> written(8 * kKiB, std::byte{7});
    std::vector<std::byte> read(16 * kKiB);
    EXPECT_EQ(run(io::Write{file.get(), written, 0, kCached, true}), 8 * kKiB);
    EXPECT_EQ(run(io::Fallocate{file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kKiB}),
              0);
    EXPECT_EQ(run(io::Fdatasync{file.get()}), 0);
    EXPECT_EQ(run(io::Read{file.get(), read, 0, kCached}), 8 * kKiB);
    std::fill_n(written.begin(), kKiB, std::byte{0});
    read.resize(written.size());
    EXPECT_EQ(read, written);
    EXPECT_EQ(run(io::Read{file.get(), read, kMiB, kCached}), 0);
    EXPECT_EQ(run(io::Write{-1, written, 0, kCached}), -EBADF);
}

TEST_P(EachBackend, WritesEndOnceEachAndNoneLandsAfterItsCancellation) {
    constexpr size_t kWrites = 200;
    const std::vector<std::byte> ones(4 * kKiB, std::byte{1});
    const std::byte zero{};
    Random random(1);
    std::deque<Probe> writes;
    for (size_t index = 0; index < kWrites; ++index) {
        writes.emplace_back(*loop).operation.start(io::Write{
            file.get(), ones, index * ones.size(), io::Caching::cached, random.chance(0.1)});
    }
    loop->backend().submit();
    std::vector<bool> is_cancelled(kWrites);
    for (size_t index = 0; index < kWrites; ++index) {
        is_cancelled[index] = random.chance(0.5);
        if (is_cancelled[index]) {
            writes[index].operation.cancel();
            ASSERT_EQ(pwrite(file.get(), &zero, 1, static_cast<off_t>(index * ones.size())), 1);
        }
    }
    for (size_t index = 0; index < kWrites; ++index) {
        EXPECT_EQ(await(writes[index]).value_or(0), is_cancelled[index] ? 0 : ones.size());
    }
    for (size_t index = 0; index < kWrites; ++index) {
        ASSERT_EQ(pread(file.get(), byte.data(), 1, static_cast<off_t>(index * ones.size())), 1);
        EXPECT_EQ(byte[0], is_cancelled[index] ? zero : ones[0]);
    }
}

TEST_P(EachBackend, SleepsWhileNothingHappens) {
    send_byte();
    EXPECT_EQ(run(io::Poll{near.get(), POLLIN}), POLLIN);
    // The kernel can set this flag from another core just after the work was collected.
    if (auto* uring = dynamic_cast<UringBackend*>(&loop->backend())) {
        *uring->ring().sq.kflags |= IORING_SQ_TASKRUN;
    }
    loop->run_for(1ms);
    int passes = 0;
    loop->run_until([&] { return ++passes < 0; }, 20ms);
    EXPECT_LT(passes, 10);
}

TEST_P(EachBackend, AMailboxRunsMessagesOnTheLoopsThread) {
    const auto mailbox = must(Mailbox::create(*loop));
    std::thread::id ran_on;
    const std::jthread sender([&] { mailbox->post([&] { ran_on = std::this_thread::get_id(); }); });
    EXPECT_TRUE(loop->run_until([&] { return ran_on == std::this_thread::get_id(); }, 5s));
}

}  // namespace
}  // namespace twinpath::test
