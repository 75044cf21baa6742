#include "tools/export/block/kernel_disk.hpp"

#include <sys/mount.h>
#include <sys/stat.h>

#include "test/tools/common/workspace.hpp"
#include "test/tools/export/fake_device.hpp"
#include "tools/export/block/footprint.hpp"

namespace twinpath::test {
namespace {

using exports::check_kernel_disk_support;
using exports::KernelDisk;
using mpio::Operation;
using tools::ChildProcess;

constexpr mpio::Geometry kGeometry{
    .size = 48 * kMiB, .block_size = 4096, .can_trim = true, .can_zero_thinly = true};

// The guest of test/interop runs these tests again, on ublk.
exports::BlockDriver driver_under_test() {
    const char* name = std::getenv("TWINPATH_TEST_BLOCK_DRIVER");
    return must(exports::parse_block_driver(name != nullptr ? name : "fuse"));
}

// Only child processes use the disk, since this thread serves it.
class Kernel : public Workspace {
protected:
    using Pending = std::optional<Result<void>>;

    void SetUp() override {
        mkdir(options.runtime_dir.c_str(), S_IRWXU);
        mkdir(mount_dir.c_str(), S_IRWXU);
        if (const Result<void> support = check_kernel_disk_support(options); !support) {
            GTEST_SKIP() << support.error().message;
        }
        ublk_mark = exports::Footprint::ublk_mark(options);
        use_device(kGeometry);
    }

    void TearDown() override {
        user.reset();
        kernel_disk.reset();
        EXPECT_EQ(mounts(), 0U);
        wait_until([&] { return !has_device(); });
        EXPECT_THAT(exports::paths_matching(path("by-id/*")), testing::IsEmpty());
    }

    void use_device(const mpio::Geometry& geometry) {
        disk.reset();
        device.emplace(*loop, geometry);
        disk.emplace(*loop, *device);
    }

    static KernelDisk::Completion into(Pending& pending) {
        return [&pending](Result<void> result) { pending = std::move(result); };
    }

    Result<void> await(const Pending& pending) {
        wait_until([&] { return pending.has_value(); });
        return *pending;
    }

    Result<void> start() {
        kernel_disk.reset();
        auto created = KernelDisk::create(*loop, *disk, options);
        TWINPATH_TRY(created);
        kernel_disk = *std::move(created);
        Pending pending;
        kernel_disk->start(into(pending));
        return await(pending);
    }

    Result<void> start_mounted(std::optional<std::string> mkfs = "ext4") {
        options.mount_dir = mount_dir;
        options.mkfs = std::move(mkfs);
        return start();
    }

    Result<void> stop(bool force) {
        Pending pending;
        kernel_disk->stop(force, into(pending));
        return await(pending);
    }

    Result<void> stop_by_force_and_give_up() {
        Pending pending;
        kernel_disk->stop(true, into(pending));
        kernel_disk->give_up("it stalls");
        return await(pending);
    }

    // Gives up once the disk has stalled.
    Result<void> stop_gently_and_give_up() {
        Pending pending;
        kernel_disk->stop(false, into(pending));
        wait_until([&] { return pending || device->is_holding_requests(); });
        kernel_disk->give_up("it stalls");
        return await(pending);
    }

    // $DEV is the block device, and $IMAGE the bytes behind it.
    std::string with_names(const std::string& script) const {
        const std::string path = kernel_disk ? kernel_disk->device_path() : link_target();
        return "DEV=" + path + " IMAGE=" + device->image_path() + "; " + script;
    }

    testing::AssertionResult works(const std::string& script) {
        return succeeds(with_names(script));
    }

    void start_user(const std::string& script) {
        user = must(ChildProcess::spawn(*loop, shell(with_names(script)),
                                        [this](int status) { user_status = status; }));
    }

    void hold(const std::string& script) {
        start_user(script + "; touch \"$0/held\"; exec sleep 100");
        wait_for_file("held");
    }

    void wait_for_file(const std::string& name) {
        wait_until([&] { return access(path(name).c_str(), F_OK) == 0; });
    }

    // Serves the same image from a process that can be killed. It stalls once "stall" exists.
    std::unique_ptr<ChildProcess> start_victim() {
        const auto serve = [this, image = device->image_path()] {
            const auto own_loop = must(EventLoop::create());
            FakeDevice own_device(*own_loop, kGeometry);
            own_device.use_image(image);
            exports::ExportedDisk own_disk(*own_loop, own_device);
            const auto victim = must(KernelDisk::create(*own_loop, own_disk, options));
            victim->start([&](const Result<void>&) { mkdir(path("ready").c_str(), S_IRWXU); });
            while (access(path("stall").c_str(), F_OK) != 0) {
                own_loop->run_for(1ms);
            }
            own_device.stall();
            own_loop->run_until([&] { return own_device.queued() > 0; });
            mkdir(path("stalled").c_str(), S_IRWXU);
            own_loop->run_for(kPatience);
            return 0;
        };
        return must(ChildProcess::fork(*loop, {}, serve, [](int) {}));
    }

    // By hand, since the kernel may know no kind of partition table.
    testing::AssertionResult mount_partition() {
        return works(
            "blockdev --rereadpt $DEV; addpart $DEV 1 2048 65536; mkfs.ext4 -q ${DEV}p1; "
            "mount ${DEV}p1 'my disk'; echo kept > 'my disk/file'");
    }

    testing::AssertionResult partition_has_its_file() {
        return works(
            "dd if=$IMAGE of=part bs=1M skip=1 count=32; e2fsck -fy part || [ $? = 1 ]; "
            "debugfs -R 'cat /file' part | grep kept");
    }

    size_t mounts() const {
        return std::ranges::count_if(exports::read_mount_table(), [&](const auto& entry) {
            return entry.path.starts_with(directory);
        });
    }

    bool uses_ublk() const { return options.driver == exports::BlockDriver::ublk; }

    // The file system, and the FUSE file if there is one.
    size_t mounts_in_service() const { return uses_ublk() ? 1 : 2; }

    std::string link_target() const { return exports::read_link(path("by-id/twinpath-naa.1")); }

    bool has_device() {
        if (uses_ublk()) {
            return !exports::ublk::devices_of(ublk_mark).empty();
        }
        return run(shell("grep -qsF \"$0\" /sys/block/loop*/loop/backing_file")).status == 0;
    }

    const std::string mount_dir = path("my disk");
    KernelDisk::Options options{
        .runtime_dir = path("run"), .driver = driver_under_test(), .link_dir = path("by-id")};
    exports::ublk::OwnerMark ublk_mark{};
    std::optional<FakeDevice> device;
    std::optional<exports::ExportedDisk> disk;
    std::unique_ptr<KernelDisk> kernel_disk;
    std::unique_ptr<ChildProcess> user;
    std::optional<int> user_status;
};

TEST_F(Kernel, DeviceHasTheDisksGeometryAndCarriesItsData) {
    use_device({.size = 3072 * kGiB, .block_size = 4096});
    must(start());
    EXPECT_EQ(run(shell(with_names("cd /sys/block/${DEV#/dev/}; cat size queue/logical_block_size "
                                   "queue/write_cache")))
                  .output,
              "6442450944\n4096\nwrite back\n");
    EXPECT_TRUE(works(uses_ublk()
                          ? "grep -x 1 /sys/block/${DEV#/dev/}/queue/fua"
                          : "cd /sys/block/${DEV#/dev/}/loop; grep -x 1 dio; grep -x 1 autoclear"));
    EXPECT_TRUE(
        works("head -c 3M /dev/urandom > data; "
              "dd if=data of=$DEV bs=1M seek=2500K oflag=direct; "
              "cmp -n 3M data $IMAGE 0 2500G; cmp -n 3M data $DEV 0 2500G"));
    must(stop(false));
    EXPECT_EQ(kernel_disk->device_path(), "");
    EXPECT_EQ(mounts(), 0U);
    EXPECT_FALSE(has_device());
    EXPECT_TRUE(works("rmdir run"));
}

TEST_F(Kernel, FlushFuaDiscardAndZeroingReachTheDisk) {
    must(start());
    const auto last_after = [&](const std::string& script) {
        EXPECT_TRUE(works(script));
        std::erase_if(device->completed,
                      [](const auto& record) { return record.operation == Operation::read; });
        return std::exchange(device->completed, {}).back();
    };
    using testing::FieldsAre;
    EXPECT_EQ(last_after("dd if=/dev/urandom of=$DEV bs=4k count=1 oflag=direct").operation,
              Operation::write);
    const auto durable = last_after("dd if=/dev/urandom of=$DEV bs=4k count=1 oflag=direct,dsync");
    EXPECT_TRUE(durable.operation == Operation::flush || durable.force_unit_access);
    EXPECT_EQ(last_after("sync $DEV").operation, Operation::flush);
    EXPECT_THAT(last_after("blkdiscard -f -o 1M -l 2M $DEV"),
                FieldsAre(uses_ublk() ? Operation::trim : Operation::write_zeroes, kMiB, 2 * kMiB,
                          false, !uses_ublk(), !uses_ublk()));
    EXPECT_THAT(last_after("blkdiscard -f -z -o 1M -l 2M $DEV"),
                FieldsAre(Operation::write_zeroes, kMiB, 2 * kMiB, false, false, false));
}

TEST_F(Kernel, DiscardNeverWritesZerosButZeroingDoes) {
    use_device({.size = 16 * kMiB, .can_trim = true});
    must(start());
    EXPECT_TRUE(works("blkdiscard -f $DEV || true"));
    EXPECT_EQ(device->count(Operation::write_zeroes) + device->count(Operation::write), 0U);
    EXPECT_TRUE(
        works("dd if=/dev/urandom of=$DEV bs=1M count=1 oflag=direct; "
              "blkdiscard -f -z -l 1M $DEV; cmp -n 1M $IMAGE /dev/zero"));
}

TEST_F(Kernel, ManyRequestsAreInFlightAndWaitOutAStall) {
    if (!installed("fio")) {
        GTEST_SKIP() << "fio is not installed";
    }
    must(start());
    device->stall();
    start_user(
        "fio --name=v --filename=$DEV --direct=1 --ioengine=libaio --iodepth=100 "
        "--rw=randwrite --bsrange=4k-128k --size=32M --verify=crc32c --output=log");
    wait_until([&] { return device->queued() >= 32; });
    device->resume();
    wait_until([&] { return user_status.has_value(); });
    EXPECT_EQ(user_status, 0);
}

TEST_F(Kernel, DiskErrorsAreIoErrors) {
    must(start());
    device->fail_with(mpio::IoStatus::no_path);
    EXPECT_TRUE(works("LC_ALL=C dd if=$DEV of=out bs=4k count=1 iflag=direct 2>&1 | grep Input/"));
    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "--force"));
    EXPECT_TRUE(fails_with(stop(true), Errc::io_error, "may be lost"));
    EXPECT_EQ(mounts(), 0U);
}

TEST_F(Kernel, BlankDiskIsFormattedOnceAndThenOnlyMounted) {
    EXPECT_TRUE(fails_with(start_mounted(std::nullopt), Errc::not_found, "--mkfs"));
    must(start_mounted());
    ASSERT_TRUE(works("head -c 5M /dev/urandom > data; cp data 'my disk'"));
    must(stop(false));
    EXPECT_TRUE(works("e2fsck -fn $IMAGE"));

    for (const auto& mkfs : {std::optional<std::string>("ext4"), std::optional<std::string>()}) {
        must(start_mounted(mkfs));
        EXPECT_TRUE(works("cmp data 'my disk/data'"));
        must(stop(false));
    }
}

TEST_F(Kernel, OtherContentIsFormattedOnlyWithOverwrite) {
    use_device({.size = 16 * kMiB});
    for (const char* fill : {"echo x | dd of=$IMAGE bs=1 seek=9000000 conv=notrunc",
                             "mkswap $IMAGE", "mkfs.ext2 -F $IMAGE"}) {
        ASSERT_TRUE(works(fill));
        EXPECT_TRUE(fails_with(start_mounted(), Errc::in_use, "--overwrite")) << fill;
        EXPECT_EQ(mounts(), 0U);
    }
    EXPECT_EQ(device->count(Operation::write), 0U);
    options.overwrite = true;
    must(start_mounted());
    EXPECT_EQ(exports::top_mount_at(mount_dir)->type, "ext4");
}

TEST_F(Kernel, RefusalToFormatSaysWhereTheDataIs) {
    use_device({.size = 3072 * kGiB, .block_size = 4096});
    ASSERT_TRUE(
        works("echo x | dd of=$IMAGE bs=1 seek=5000001 conv=notrunc; "
              "echo x | dd of=$IMAGE bs=1 seek=5300000 conv=notrunc"));
    EXPECT_TRUE(fails_with(start_mounted(), Errc::in_use, "at byte 5000001"));
}

TEST_F(Kernel, DiskThatCannotBeReadEverywhereIsNotBlank) {
    use_device({.size = 64 * kMiB});
    device->stall_at([&](const mpio::Request& request) {
        if (request.offset == 40 * kMiB) {
            device->fail_with(mpio::IoStatus::device_error);
        }
        return false;
    });
    EXPECT_TRUE(fails_with(start_mounted(), Errc::io_error, "cannot tell whether"));
    EXPECT_EQ(device->count(Operation::write), 0U);
}

TEST_F(Kernel, FileSystemUnderAPartitionTableIsNotMounted) {
    use_device({.size = 16 * kMiB});
    // One DOS partition of 2048 sectors, at sector 2048.
    ASSERT_TRUE(works(R"(mkfs.ext4 -F $IMAGE
        printf '\203\0\0\0\0\10\0\0\0\10' | dd of=$IMAGE bs=1 seek=450 conv=notrunc
        printf '\125\252' | dd of=$IMAGE bs=1 seek=510 conv=notrunc)"));
    EXPECT_TRUE(fails_with(start_mounted(), Errc::in_use, "partition table"));
}

TEST_F(Kernel, MakesXfsOrPassesOnWhyItCannot) {
    if (!installed("mkfs.xfs") || !succeeds("grep -qw xfs /proc/filesystems")) {
        GTEST_SKIP() << "xfsprogs or the xfs module is missing";
    }
    use_device({.size = 320 * kMiB, .block_size = 4096});
    must(start_mounted("xfs"));
    EXPECT_EQ(exports::top_mount_at(mount_dir)->type, "xfs");
    must(stop(false));
    ASSERT_TRUE(works("echo | dd of=$IMAGE bs=1 seek=126 conv=notrunc"));
    EXPECT_TRUE(fails_with(start_mounted("xfs"), Errc::in_use, "formatting was interrupted"));

    use_device({.size = kMiB});
    EXPECT_TRUE(fails_with(start_mounted("xfs"), Errc::io_error, "mkfs.xfs failed: "));
}

TEST_F(Kernel, ReadOnlyDiskIsMountedReadOnlyAndNeverFormatted) {
    use_device({.size = 16 * kMiB, .read_only = true});
    EXPECT_TRUE(fails_with(start_mounted(), Errc::permission_denied, "read-only"));
    ASSERT_TRUE(works("mkfs.ext4 -F $IMAGE"));
    must(start_mounted());
    EXPECT_TRUE(works("test $(blockdev --getro $DEV) = 1; ls 'my disk'; ! touch 'my disk/file'"));
    must(stop(false));
}

TEST_F(Kernel, BusyMountIsRefusedAndForceKeepsItsData) {
    must(start_mounted());
    hold("cd 'my disk'; echo unflushed > file");
    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "is busy"));
    EXPECT_EQ(mounts(), mounts_in_service());
    must(stop(true));
    EXPECT_EQ(mounts(), 0U);

    must(start_mounted());
    EXPECT_TRUE(works("grep unflushed 'my disk/file'"));
}

TEST_F(Kernel, OpenDeviceIsRefusedAndStaysMounted) {
    must(start_mounted());
    hold("exec 3< $DEV");
    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "still open"));
    EXPECT_TRUE(works("test -d 'my disk/lost+found'"));
    EXPECT_EQ(link_target(), kernel_disk->device_path());
    user.reset();
    must(stop(false));
}

// The paths go at each flush of the stop in turn, and so before, during and after the unmount.
TEST_F(Kernel, GentleStopThatStallsAtAnyPointRefusesOrHasFlushedEverything) {
    use_device({.size = 16 * kMiB, .block_size = 4096});
    int refusals = 0;
    for (int flushes = 1;; ++flushes) {
        must(start_mounted());
        ASSERT_TRUE(works("head -c 200k /dev/urandom > data; cp data 'my disk'"));
        device->stall_at([left = flushes](const mpio::Request& request) mutable {
            return request.operation == Operation::flush && --left == 0;
        });
        const Result<void> stopped = stop_gently_and_give_up();
        if (stopped) {
            EXPECT_TRUE(
                works("cp $IMAGE copy; e2fsck -p copy; debugfs -R 'cat data' copy | cmp data"));
            break;
        }
        ++refusals;
        ASSERT_TRUE(fails_with(stopped, Errc::in_use, "it stalls"));
        EXPECT_EQ(mounts(), mounts_in_service());
        device->resume();
        EXPECT_TRUE(works("cmp data 'my disk/data'; touch 'my disk/more'"));
        must(stop(false));
    }
    EXPECT_GE(refusals, 2);
    EXPECT_TRUE(device->is_holding_requests());
    device->resume();
    wait_until([&] { return disk->requests_in_flight() == 0; });
}

TEST_F(Kernel, WritesThatFailDuringAGentleStopRefuseItAndAreReportedByTheNext) {
    must(start_mounted());
    ASSERT_TRUE(works("echo data > 'my disk/file'"));
    device->fail_with(mpio::IoStatus::no_space);
    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "failed while"));
    EXPECT_EQ(mounts(), mounts_in_service());
    device->fail_with(mpio::IoStatus::ok);
    const Result<void> stopped = stop(false);
    ASSERT_TRUE(fails_with(stopped, Errc::io_error, "detached, but"));
    EXPECT_THAT(stopped.error().message, testing::Not(testing::HasSubstr("--force")));
    EXPECT_EQ(mounts(), 0U);
}

TEST_F(Kernel, GentleStopOutlivesItsHelper) {
    use_device({.size = 16 * kMiB, .block_size = 4096});
    must(start_mounted());
    ASSERT_TRUE(works("echo kept > 'my disk/file'"));
    device->stall();
    Pending stopped;
    kernel_disk->stop(false, into(stopped));
    wait_until([&] { return device->is_holding_requests(); });
    EXPECT_TRUE(works("kill -KILL $(pgrep -P $PPID -x twinpath-disk)"));
    device->resume();
    must(await(stopped));
    EXPECT_TRUE(works("e2fsck -fn $IMAGE; debugfs -R 'cat file' $IMAGE | grep kept"));
}

TEST_F(Kernel, LostCacheIsReportedByTheStop) {
    must(start());
    device->losses = {.count = 1, .reported = 1};
    EXPECT_TRUE(fails_with(stop(false), Errc::io_error, "lost its cache"));
}

TEST_F(Kernel, SecondMountIsRefusedAndOursStaysAsItWas) {
    must(start_mounted());
    EXPECT_TRUE(works("findmnt -no OPTIONS 'my disk' | grep nosuid,nodev"));
    ASSERT_TRUE(works("mount -o remount,noexec 'my disk'; mkdir b; mount --bind 'my disk' b"));
    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, path("b")));
    EXPECT_TRUE(works("umount b; findmnt -no OPTIONS 'my disk' | grep noexec"));

    start_user("exec unshare --mount sh -c 'touch held; exec sleep 100'");
    wait_for_file("held");
    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "mount namespace of process"));
    EXPECT_EQ(mounts(), mounts_in_service());
    user.reset();
    EXPECT_TRUE(works("umount 'my disk'"));
    must(stop(false));
}

TEST_F(Kernel, ForceFailsAWriterThatGoesOnRatherThanLoseItsData) {
    must(start_mounted());
    start_user(
        "exec 3> 'my disk/file'; mkfifo go; echo kept >&3; touch held; cat go; echo late >&3");
    wait_for_file("held");
    must(stop(true));
    ASSERT_TRUE(works(": > go"));
    wait_until([&] { return user_status.has_value(); });
    EXPECT_NE(user_status, 0);
    EXPECT_TRUE(works("e2fsck -fn $IMAGE; debugfs -R 'cat file' $IMAGE | grep kept"));
}

TEST_F(Kernel, ForceOvertakesAStopThatWaitsForAStalledDisk) {
    must(start_mounted());
    ASSERT_TRUE(works("head -c 8M /dev/urandom > 'my disk/data'"));
    device->stall();
    Pending plain;
    kernel_disk->stop(false, into(plain));
    wait_until([&] { return device->queued() > 0; });

    EXPECT_TRUE(fails_with(stop_by_force_and_give_up(), Errc::timed_out, "may be lost"));
    EXPECT_TRUE(fails_with(await(plain), Errc::timed_out));
    EXPECT_EQ(mounts(), 0U);

    kernel_disk.reset();
    device->resume();
    wait_until([&] { return disk->requests_in_flight() == 0; });
}

TEST_F(Kernel, ForceEndsAStartThatWaitsForAStalledDisk) {
    options.mount_dir = mount_dir;
    device->stall();
    kernel_disk = must(KernelDisk::create(*loop, *disk, options));
    Pending started;
    kernel_disk->start(into(started));
    wait_until([&] { return device->queued() > 0; });

    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "being set up"));
    std::ignore = stop_by_force_and_give_up();
    EXPECT_TRUE(fails_with(await(started), Errc::invalid_state, "stopped"));
    EXPECT_EQ(mounts(), 0U);
}

TEST_F(Kernel, RestartAfterAKillClearsWhatWasLeftAndFindsFlushedData) {
    options.mount_dir = mount_dir;
    options.mkfs = "ext4";
    const auto victim = start_victim();
    wait_for_file("ready");
    EXPECT_TRUE(fails_with(start(), Errc::in_use, "another process"));
    ASSERT_TRUE(works("echo flushed > 'my disk/file'; sync -f 'my disk'; touch stall"));
    start_user("while dd if=/dev/zero of='my disk/more' count=8 conv=fsync; do :; done 2> log");
    wait_for_file("stalled");

    victim->send_signal(SIGKILL);
    wait_until([&] { return !victim->running() && user_status && link_target().empty(); });
    EXPECT_EQ(mounts(), mounts_in_service());

    must(start());
    EXPECT_EQ(mounts(), mounts_in_service());
    EXPECT_TRUE(works("grep flushed 'my disk/file'"));
    must(stop(false));
    EXPECT_TRUE(works("e2fsck -fn $IMAGE"));
}

TEST_F(Kernel, MountedPartitionRefusesADetachAndIsWrittenOutByAForcedOne) {
    must(start());
    ASSERT_TRUE(mount_partition());
    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "my disk"));
    must(stop(true));
    EXPECT_EQ(mounts(), 0U);
    EXPECT_TRUE(partition_has_its_file());
}

TEST_F(Kernel, OpenPartitionRefusesADetachAndIsWrittenOutByAForcedOne) {
    must(start());
    hold("addpart $DEV 1 2048 65536; exec 3<> ${DEV}p1; printf kept >&3");
    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "open in process"));
    must(stop(true));
    EXPECT_TRUE(works("printf kept | cmp -n 4 - $IMAGE 0 1M"));
}

TEST_F(Kernel, RestartAfterAKillClearsAMountedPartition) {
    const auto victim = start_victim();
    wait_for_file("ready");
    ASSERT_TRUE(mount_partition());
    ASSERT_TRUE(works("sync -f 'my disk'"));
    victim->send_signal(SIGKILL);
    wait_until([&] { return !victim->running() && link_target().empty(); });

    must(start());
    EXPECT_EQ(mounts(), mounts_in_service() - 1);
    must(stop(false));
    EXPECT_TRUE(partition_has_its_file());
}

TEST_F(Kernel, KillInTheMidstOfStartingLeavesNothingStuck) {
    options.mount_dir = mount_dir;
    options.mkfs = "ext4";
    ASSERT_TRUE(works("touch stall"));
    const auto victim = start_victim();
    wait_for_file("stalled");
    victim->send_signal(SIGKILL);
    // A ublk device stays, dead, until the next start.
    wait_until([&] { return !victim->running() && (uses_ublk() || !has_device()); });
    must(start());
    EXPECT_EQ(mounts(), mounts_in_service());
}

TEST_F(Kernel, StaleLinksGoButOneInUseIsNeitherRemovedNorReplaced) {
    ASSERT_TRUE(
        works("mkdir by-id second; ln -s /dev/null by-id/twinpath-naa.1; "
              "ln -s /dev/null by-id/twinpath-naa.2; ln -s /dev/null by-id/other"));
    must(start());
    EXPECT_TRUE(works("test ! -L by-id/twinpath-naa.2; rm by-id/other"));
    const auto first = std::move(kernel_disk);
    EXPECT_EQ(link_target(), first->device_path());

    options.runtime_dir = path("second");
    must(start());
    must(stop(false));
    EXPECT_EQ(link_target(), first->device_path());
}

TEST_F(Kernel, LinkStaysInItsDirectoryWhateverTheWwid) {
    disk.reset();
    device.emplace(*loop, kGeometry, "t10.a b/../c");
    disk.emplace(*loop, *device);
    must(start());
    EXPECT_TRUE(works("test -b by-id/twinpath-t10.a_20b_2f.._2fc"));
}

TEST_F(Kernel, SomebodyElsesMountIsLeftAlone) {
    ASSERT_EQ(mount("other", mount_dir.c_str(), "tmpfs", 0, nullptr), 0);
    EXPECT_TRUE(fails_with(start_mounted(), Errc::in_use, "something else is mounted"));
    EXPECT_EQ(umount(mount_dir.c_str()), 0);
}

TEST_F(Kernel, BadOptionsAreFoundBeforeAnythingChanges) {
    const std::string run = options.runtime_dir;
    EXPECT_TRUE(fails_with(check_kernel_disk_support({.runtime_dir = path("absent")}),
                           Errc::not_found, "runtime directory"));
    EXPECT_TRUE(fails_with(check_kernel_disk_support({run, path("absent")}), Errc::not_found,
                           "mount point"));
    EXPECT_TRUE(fails_with(check_kernel_disk_support({run, directory}), Errc::invalid_argument,
                           "would hide"));
    EXPECT_TRUE(fails_with(check_kernel_disk_support({run, mount_dir, "zfs"}),
                           Errc::invalid_argument, "ext4 or xfs"));
}

TEST_F(Kernel, UserWithoutPrivilegeIsPointedToNbd) {
    constexpr uid_t kNobody = 65534;
    const auto check_as_nobody = [&] {
        const bool told = setuid(kNobody) == 0 && fails_with(check_kernel_disk_support(options),
                                                             Errc::permission_denied, "--nbd");
        return told ? 0 : 1;
    };
    user = must(
        ChildProcess::fork(*loop, {}, check_as_nobody, [&](int status) { user_status = status; }));
    wait_until([&] { return user_status.has_value(); });
    EXPECT_EQ(user_status, 0);
}

}  // namespace
}  // namespace twinpath::test
