#include "test/tools/export/kernel_fixture.hpp"

namespace twinpath::test {
namespace {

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
    kernel_disk = must(KernelDisk::create(*loop, options, [] {}));
    Pending started;
    kernel_disk->start(*disk, into(started));
    wait_until([&] { return device->queued() > 0; });

    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "being set up"));
    std::ignore = stop_by_force_and_give_up();
    EXPECT_TRUE(fails_with(await(started), Errc::invalid_state, "stopped"));
    EXPECT_EQ(mounts(), 0U);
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

TEST_F(Kernel, MountThatIsWrittenOutCanStillBePutBack) {
    must(start_mounted());
    ASSERT_TRUE(works("echo kept > 'my disk/file'"));
    Pending written;
    kernel_disk->write_out(into(written));
    must(await(written));
    EXPECT_TRUE(works("test ! -e 'my disk/file'; grep -qa kept $IMAGE"));
    Pending resumed;
    kernel_disk->resume(into(resumed));
    must(await(resumed));
    EXPECT_TRUE(works("grep kept 'my disk/file'"));
}

}  // namespace
}  // namespace twinpath::test
