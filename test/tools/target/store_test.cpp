#include <fmt/core.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include <deque>

#include "test/tools/target/store_fixture.hpp"
#include "tools/target/host/memory_bequest.hpp"
#include "transport/io/text.hpp"

namespace twinpath::test {
namespace {

constexpr uint64_t kThreeTiB = 3 * kKiB * kGiB;

TEST_F(Store, MemoryIsSparseAndDiscardGivesPagesBack) {
    const Pointer store = must(target::open_memory_store(kThreeTiB, 1));
    const uint64_t last_page = kThreeTiB - 4 * kKiB;
    const auto is_resident = [&] {
        unsigned char resident = 0;
        EXPECT_EQ(mincore(store->contents().data() + last_page, 4 * kKiB, &resident), 0);
        return (resident & 1) != 0;
    };
    ASSERT_EQ(write(*store, last_page, pattern(4 * kKiB, 2)), StoreResult::ok);
    EXPECT_EQ(read(*store, last_page, 4 * kKiB), pattern(4 * kKiB, 2));
    EXPECT_TRUE(is_resident());
    perform(*store, {StoreOperation::discard, kThreeTiB - kMiB, kMiB});
    EXPECT_FALSE(is_resident());
}

TEST_F(Store, MemoryGrowsWithoutMovingAndClearsAcrossTheJoin) {
    const Pointer store = must(target::open_memory_store(64 * kKiB + 512, 1));
    const std::byte* before = store->contents().data();
    must(store->grow(2 * kMiB));
    EXPECT_EQ(store->contents().data(), before);
    EXPECT_EQ(store->size(), 2 * kMiB);
    expect_clears_exactly(*store, StoreOperation::discard);
}

TEST_F(Store, MemoryPassesToASuccessorAndReadingItTakesNoSpace) {
    const Pointer before = must(target::open_memory_store(kMiB + 512, 1));
    must(before->grow(kThreeTiB + 512));
    Buffer expected(kMiB + 512);
    copy_bytes(pattern(1024, 3), std::span(expected).last(1024));
    ASSERT_EQ(write(*before, kThreeTiB - 512, pattern(1024, 3)), StoreResult::ok);
    const target::ReservationState reservations{.keys = {{{{}, IpAddress::from_v4(3)}, 0xa1}}};
    FileDescriptor file = must(target::bequeath_memory(*before->release_memory(), reservations));
    const int fd = file.get();

    const Pointer after = must(target::inherit_memory(std::move(file)));
    EXPECT_EQ(after->wwid(), before->wwid());
    EXPECT_EQ(after->size(), kThreeTiB + 512);
    EXPECT_TRUE(after->reservations().state() == reservations);
    EXPECT_TRUE(same_bytes(read(*after, kThreeTiB - kMiB, expected.size()), expected));
    EXPECT_TRUE(after->is_in_place({kThreeTiB - 512, kThreeTiB + 512}));
    EXPECT_FALSE(after->is_in_place({kThreeTiB - 8 * kKiB, kThreeTiB}));
    EXPECT_EQ(lseek(fd, 0, SEEK_DATA), kThreeTiB - 4 * kKiB);
    // What followed the data must not show in a larger LUN.
    must(after->grow(kThreeTiB + kMiB));
    EXPECT_EQ(read(*after, kThreeTiB + 512, 8 * kKiB), Buffer(8 * kKiB));
}

TEST_F(Store, MemoryWwidFollowsTheSeed) {
    const auto wwid = [](uint64_t seed) {
        return must(target::open_memory_store(kMiB, seed))->wwid().to_string();
    };
    EXPECT_EQ(wwid(1), wwid(1));
    EXPECT_NE(wwid(1), wwid(2));
    EXPECT_THAT(wwid(1), testing::MatchesRegex("6025450[0-9a-f]{25}"));
}

TEST_F(Store, MemoryOfNoSizeOrOfTooMuchIsRefused) {
    EXPECT_TRUE(fails_with(target::open_memory_store(0, 1), Errc::invalid_argument, "mem:1G"));
    EXPECT_TRUE(fails_with(target::open_memory_store(uint64_t{1} << 62, 1), Errc::exhausted));
}

TEST_F(Store, FileHoldsWhatWasWrittenWhenOpenedAgain) {
    {
        const Pointer store = create("disk", 4 * kMiB);
        EXPECT_EQ(write(*store, kMiB, pattern(kMiB, 1)), StoreResult::ok);
        EXPECT_EQ(write(*store, 512, pattern(512, 2), /*durable=*/true), StoreResult::ok);
        EXPECT_EQ(flush(*store), StoreResult::ok);
    }
    // Another size to create with must not cut it.
    const Pointer store = create("disk", kMiB);
    EXPECT_EQ(store->size(), 4 * kMiB);
    EXPECT_TRUE(same_bytes(read(*store, kMiB, kMiB), pattern(kMiB, 1)));
    EXPECT_EQ(read(*store, 512, 512), pattern(512, 2));
}

TEST_F(Store, FileCompletesMoreRequestsThanItKeepsInFlight) {
    constexpr size_t kCount = 600;
    const Pointer store = create("disk", kCount * 512);
    Buffer data = pattern(kCount * 512, 1);
    std::deque<TestRequest> requests;
    for (size_t i = 0; i < kCount; ++i) {
        store->submit(requests.emplace_back(StoreOperation::write, i * 512, 512,
                                            Bytes(data).subspan(i * 512, 512)));
        store->submit(requests.emplace_back(StoreOperation::flush, 0, 0));
    }
    wait_until([&] {
        return std::ranges::all_of(requests, [](auto& r) { return r.result == StoreResult::ok; });
    });
    EXPECT_TRUE(same_bytes(read(*store, 0, data.size()), data));
}

TEST_F(Store, FileForgetsAbandonedRequestsAndWorksOn) {
    const Pointer store = create("disk", kMiB);
    Buffer data(512);
    TestRequest abandoned_read(StoreOperation::read, 0, data.size(), data);
    TestRequest abandoned_flush(StoreOperation::flush, 0, 0);
    store->submit(abandoned_read);
    store->submit(abandoned_flush);
    store->abandon_requests();
    EXPECT_EQ(flush(*store), StoreResult::ok);
    EXPECT_EQ(read(*store, 0, 512), Buffer(512));
    EXPECT_FALSE(abandoned_read.result || abandoned_flush.result);
}

TEST_F(Store, FileDiscardsAndZeroesExactly) {
    const Pointer store = create("disk", 2 * kMiB);
    expect_clears_exactly(*store, StoreOperation::zero);
    expect_clears_exactly(*store, StoreOperation::discard);
    ASSERT_EQ(flush(*store), StoreResult::ok);
    EXPECT_TRUE(succeeds("test $(du -k disk | cut -f1) -lt 256"));
}

TEST_F(Store, FileThatIsMissingOrNoFileIsExplained) {
    EXPECT_TRUE(fails_with(open("missing"), Errc::not_found, "--size"));
    EXPECT_TRUE(fails_with(open("no/such", {.create_size = kMiB}), Errc::not_found, "directory"));
    EXPECT_TRUE(fails_with(open("new", {.create_size = 0}), Errc::invalid_argument, "--size"));
    ASSERT_TRUE(succeeds("mkfifo pipe"));
    EXPECT_TRUE(fails_with(open("pipe"), Errc::invalid_argument, "neither a regular file"));
    EXPECT_TRUE(fails_with(open("."), Errc::invalid_argument, "neither a regular file"));
}

TEST_F(Store, FileIsLockedAgainstOtherStoresAndProcesses) {
    Pointer store = create("disk", kMiB);
    ASSERT_TRUE(succeeds("ln disk alias"));
    EXPECT_TRUE(fails_with(open("alias", {.read_only = true}), Errc::in_use, "in use"));
    EXPECT_FALSE(succeeds("flock -n disk true"));
    store.reset();
    EXPECT_TRUE(succeeds("flock -n disk true"));
    EXPECT_TRUE(open("alias"));
}

TEST_F(Store, FileWwidSurvivesRestartAndRenameButNotReplacement) {
    const target::Wwid first = create("disk", kMiB)->wwid();
    ASSERT_TRUE(succeeds("cmp -n 1048576 disk /dev/zero; cp -a disk copy; mv disk moved"));
    EXPECT_EQ(must(open("moved", {.read_only = true}))->wwid(), first);
    EXPECT_NE(must(open("copy"))->wwid(), first);

    ASSERT_TRUE(succeeds("rm moved; truncate -s 1M disk"));
    const target::Wwid second = must(open("disk"))->wwid();
    ASSERT_TRUE(succeeds("rm disk; truncate -s 1M disk"));
    EXPECT_NE(second, first);
    EXPECT_NE(must(open("disk"))->wwid(), second);
}

TEST_F(Store, FileGrowsAndSeesOthersResizeIt) {
    const Pointer store = create("disk", kMiB);
    must(store->grow(2 * kMiB));
    EXPECT_TRUE(succeeds("test $(stat -c %s disk) = 2097152; truncate -s 3M disk"));
    must(store->grow(2 * kMiB + 512));
    EXPECT_EQ(store->size(), 3 * kMiB);
}

TEST_F(Store, FileThatOthersWriteIsRefusedAndReadersShare) {
    ASSERT_TRUE(succeeds("truncate -s 1M disk; ln disk alias"));
    {
        const FileDescriptor writer(::open(path("disk").c_str(), O_WRONLY | O_CLOEXEC));
        EXPECT_TRUE(fails_with(open("disk"), Errc::in_use, "process " + std::to_string(getpid())));
        EXPECT_TRUE(fails_with(open("alias", {.read_only = true}), Errc::in_use, "for writing"));
    }
    const Pointer reader = must(open("disk", {.read_only = true}));
    EXPECT_TRUE(open("alias", {.read_only = true}));
    EXPECT_TRUE(fails_with(open("disk"), Errc::in_use, "locked"));
}

// The image lies on a disk, or in memory, where requests take a shorter way.
class CutFile : public Store, public testing::WithParamInterface<bool> {
protected:
    CutFile() {
        EXPECT_TRUE(succeeds(GetParam() ? "ln -s $(mktemp -p /dev/shm) disk" : "true"));
        EXPECT_TRUE(succeeds("truncate -s 16M disk"));
        store = must(open("disk"));
        EXPECT_EQ(write(*store, 8 * kMiB, pattern(kMiB, 1)), StoreResult::ok);
        EXPECT_EQ(write(*store, 0, pattern(kMiB, 2)), StoreResult::ok);
        loop->run_for(1ms);
    }
    void TearDown() override { run(shell("rm $(realpath disk)")); }

    Pointer store;
};
INSTANTIATE_TEST_SUITE_P(InMemory, CutFile, testing::Bool());

TEST_P(CutFile, FailsReadsUntilTheBlocksAreWrittenAgain) {
    ASSERT_TRUE(succeeds("truncate -s 1M disk"));
    EXPECT_EQ(write(*store, 16 * kMiB - 512, pattern(512, 3)), StoreResult::ok);
    EXPECT_THAT(events_so_far(), testing::HasSubstr("cut short while it was served"));
    EXPECT_EQ(try_read(*store, 8 * kMiB), StoreResult::io_error);
    EXPECT_TRUE(same_bytes(read(*store, 0, kMiB), pattern(kMiB, 2)));

    EXPECT_EQ(write(*store, 8 * kMiB, pattern(512, 4)), StoreResult::ok);
    EXPECT_EQ(read(*store, 8 * kMiB, 512), pattern(512, 4));
    EXPECT_EQ(try_read(*store, 8 * kMiB, 1024), StoreResult::io_error);
    ASSERT_TRUE(succeeds("truncate -s 1000 disk"));
    EXPECT_EQ(try_read(*store, 8 * kMiB, 512), StoreResult::io_error);
    EXPECT_EQ(try_read(*store, 512, 512), StoreResult::io_error);
    EXPECT_EQ(perform(*store, {StoreOperation::discard, 0, 16 * kMiB}), StoreResult::ok);
    EXPECT_EQ(read(*store, 8 * kMiB, 512), Buffer(512));
}

TEST_P(CutFile, IsFoundOutWhenAWriteOnItsWayCoversTheCutUp) {
    EXPECT_EQ(try_read(*store, 0), StoreResult::ok);
    Buffer data = pattern(512, 3);
    TestRequest early(StoreOperation::write, 0, data.size(), data);
    store->submit(early);
    ASSERT_EQ(truncate(path("disk").c_str(), 2 * kMiB), 0);
    write(*store, 12 * kMiB, data);
    wait_until([&] { return early.result.has_value(); });
    EXPECT_EQ(try_read(*store, 8 * kMiB), StoreResult::io_error);
    EXPECT_EQ(read(*store, 0, 512), data);
}

TEST_P(CutFile, KeepsItsSizeWhenRescanned) {
    ASSERT_TRUE(succeeds("truncate -s 1M disk"));
    EXPECT_TRUE(fails_with(store->rescan(), Errc::io_error, "has shrunk"));
    EXPECT_EQ(store->size(), 16 * kMiB);
    ASSERT_TRUE(succeeds("truncate -s 32M disk"));
    must(store->rescan());
    EXPECT_EQ(try_read(*store, 8 * kMiB), StoreResult::io_error);
    EXPECT_EQ(try_read(*store, 24 * kMiB), StoreResult::ok);
}

// The values are those that the first release gives. Disks are known by them, so they stay.
TEST_F(Store, FileWwidIsDerivedAsItAlwaysWas) {
    const auto derived = [](const std::string& identity) {
        return target::Wwid::derived_from(text_bytes(identity)).to_string();
    };
    EXPECT_EQ(derived("file 0123456789abcdef 12 1700000000.5 7 00"),
              "6025450c28e762c542dc1a7d447de449");

    const target::Wwid wwid = create("disk", kMiB)->wwid();
    const FileDescriptor file(::open(path("disk").c_str(), O_RDONLY | O_CLOEXEC));
    struct statfs system{};
    fstatfs(file.get(), &system);
    const bool has_uuid = system.f_type == EXT4_SUPER_MAGIC || system.f_type == BTRFS_SUPER_MAGIC;
    struct statx status{};
    statx(file.get(), "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
    long generation = 0;
    ioctl(file.get(), FS_IOC_GETVERSION, &generation);
    Buffer nonce(16);
    fgetxattr(file.get(), "user.twinpath.nonce", nonce.data(), nonce.size());
    EXPECT_EQ(
        wwid.to_string(),
        derived(fmt::format("file {} {} {}.{} {} {}",
                            has_uuid ? to_hex(std::as_bytes(std::span(&system.f_fsid, 1))) : "",
                            status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec,
                            generation, to_hex(nonce))));
}

TEST_F(Store, WithoutHolePunchingADiscardTakesNoSpaceAndZeroingStillZeroes) {
    if (!succeeds("mkdir plain; mount -t ramfs none plain")) {
        GTEST_SKIP() << "mounting a ramfs needs root";
    }
    const Pointer store = create("plain/disk", 16 * kMiB);
    EXPECT_EQ(store->unmapping(), target::Unmapping::nothing);
    EXPECT_EQ(perform(*store, {StoreOperation::discard, 0, 16 * kMiB}), StoreResult::ok);
    EXPECT_TRUE(succeeds("test $(du -k plain/disk | cut -f1) = 0"));
    expect_clears_exactly(*store, StoreOperation::zero);
    run(shell("umount -l plain"));
}

TEST(CacheIncarnation, IsTheSameWithinOneBoot) {
    EXPECT_EQ(must(target::kernel_cache_incarnation()), must(target::kernel_cache_incarnation()));
}

// A file system of 2 MiB with a sparse image of 16 MiB in it.
class SmallFileSystem : public Store {
protected:
    void SetUp() override {
        if (!succeeds("mkdir small; mount -t tmpfs -o size=2M tmpfs small")) {
            GTEST_SKIP() << "mounting a tmpfs needs root";
        }
        ASSERT_TRUE(succeeds("truncate -s 16M small/image"));
    }
    void TearDown() override { run(shell("losetup -d $(readlink loop) || true; umount -l small")); }
    bool attach_loop_device() { return succeeds("ln -s $(losetup -f --show small/image) loop"); }
};

TEST_F(SmallFileSystem, FullStoreSaysSoAndRecoversAfterDiscard) {
    const Pointer store = must(open("small/image"));
    EXPECT_EQ(write(*store, 0, pattern(3 * kMiB, 1)), StoreResult::no_space);
    EXPECT_EQ(write(*store, 8 * kMiB, pattern(512, 1), /*durable=*/true), StoreResult::no_space);
    EXPECT_THAT(events_so_far(), testing::MatchesRegex("[^\n]*the store is full[^\n]*\n"));
    EXPECT_EQ(perform(*store, {StoreOperation::discard, 0, 16 * kMiB}), StoreResult::ok);
    EXPECT_EQ(write(*store, 8 * kMiB, pattern(512, 1), /*durable=*/true), StoreResult::ok);
    EXPECT_EQ(flush(*store), StoreResult::ok);
}

// tmpfs has no FALLOC_FL_ZERO_RANGE.
TEST_F(SmallFileSystem, ZeroingFallsBackToWriting) {
    expect_clears_exactly(*must(open("small/image")), StoreOperation::zero);
}

TEST_F(SmallFileSystem, BlockDeviceIsServedExclusivelyWithALastingWwid) {
    if (!attach_loop_device()) {
        GTEST_SKIP() << "no loop device is available";
    }
    Pointer store = must(open("loop"));
    EXPECT_EQ(store->size(), 16 * kMiB);
    EXPECT_EQ(store->unmapping(), target::Unmapping::leaves_anything);
    expect_clears_exactly(*store, StoreOperation::zero);
    EXPECT_EQ(flush(*store), StoreResult::ok);
    EXPECT_EQ(perform(*store, {StoreOperation::discard, 0, 16 * kMiB}), StoreResult::ok);
    EXPECT_TRUE(succeeds("test $(du -k small/image | cut -f1) = 0"));
    EXPECT_TRUE(fails_with(open("small/image"), Errc::in_use, "the loop device /dev/loop"));
    EXPECT_TRUE(fails_with(store->grow(kGiB), Errc::unsupported, "rescan"));
    EXPECT_TRUE(fails_with(open("loop"), Errc::in_use));
    const target::Wwid wwid = store->wwid();
    store.reset();
    // io_uring may keep a finished request, and with it the device, until the loop next runs.
    loop->run_for(20ms);
    EXPECT_EQ(must(open("loop"))->wwid(), wwid);
}

TEST_F(SmallFileSystem, FailedWritebackFailsEveryLaterFlush) {
    if (!attach_loop_device()) {
        GTEST_SKIP() << "no loop device is available";
    }
    const Pointer store = must(open("loop"));
    ASSERT_EQ(write(*store, 0, pattern(4 * kMiB, 1)), StoreResult::ok);
    EXPECT_NE(flush(*store), StoreResult::ok);
    ASSERT_TRUE(succeeds("mount -o remount,size=32M small"));
    EXPECT_NE(flush(*store), StoreResult::ok);
    EXPECT_NE(write(*store, 0, pattern(4 * kKiB, 1), /*durable=*/true), StoreResult::ok);
}

}  // namespace
}  // namespace twinpath::test
