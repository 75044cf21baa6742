#include "test/tools/export/kernel_fixture.hpp"

namespace twinpath::test {
namespace {

TEST_F(Kernel, RestartAfterAKillClearsWhatWasLeftAndFindsFlushedData) {
    options.mount_dir = mount_dir;
    options.mkfs = "ext4";
    const auto victim = start_victim();
    wait_for_file("ready");
    EXPECT_TRUE(fails_with(start(), Errc::in_use, "another process"));
    ASSERT_TRUE(works("echo flushed > 'my disk/file'; sync -f 'my disk'; touch stall"));
    start_user("while dd if=/dev/zero of='my disk/more' count=8 conv=fsync; do :; done 2> log");
    wait_for_file("stalled");

    victim->kill();
    wait_until([&] { return user_status.has_value(); });
    EXPECT_EQ(mounts(), mounts_in_service());

    must(start());
    EXPECT_EQ(mounts(), mounts_in_service());
    EXPECT_TRUE(works("grep flushed 'my disk/file'"));
    must(stop(false));
    EXPECT_TRUE(works("e2fsck -fn $IMAGE"));
}

TEST_F(Kernel, RestartAfterAKillClearsAMountedPartition) {
    const auto victim = start_victim();
    wait_for_file("ready");
    ASSERT_TRUE(mount_partition());
    ASSERT_TRUE(works("sync -f 'my disk'"));
    victim->kill();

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
    victim->kill();
    must(start());
    EXPECT_EQ(mounts(), mounts_in_service());
}

// The first server leaves writes in its disk, which never carries them out.
TEST_F(Kernel, SuccessorCarriesOutWhatItsPredecessorLeftUnanswered) {
    if (uses_ublk()) {
        GTEST_SKIP() << "ublk hands a device over only when its server's thread ends";
    }
    must(start());
    device->stall();
    start_user("head -c 4M /dev/urandom > data; dd if=data of=$DEV bs=4M oflag=direct status=none");
    wait_until([&] { return device->queued() > 1; });
    kernel_disk = KernelDisk::inherit(*loop, kernel_disk->record(), [] {});
    device->fail_with(mpio::IoStatus::shut_down);
    device->resume();
    wait_until([&] { return disk->requests_in_flight() == 0; });
    device->fail_with(mpio::IoStatus::ok);

    Pending adopted;
    kernel_disk->start(*disk, into(adopted));
    must(await(adopted));
    wait_until([&] { return user_status.has_value(); });
    EXPECT_EQ(user_status, 0);
    EXPECT_TRUE(works("cmp -n 4M data $IMAGE"));
    must(stop(false));
}

}  // namespace
}  // namespace twinpath::test
