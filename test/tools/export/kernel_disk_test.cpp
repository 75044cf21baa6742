#include "test/tools/export/kernel_fixture.hpp"

namespace twinpath::test {
namespace {

TEST_F(Kernel, DeviceHasTheDisksGeometryAndCarriesItsData) {
    use_device({.size = 3072 * kGiB, .block_size = 4096});
    must(start());
    EXPECT_EQ(run(shell(with_names("cd /sys/block/${DEV#/dev/}; cat size queue/logical_block_size "
                                   "queue/write_cache")))
                  .output,
              "6442450944\n4096\nwrite back\n");
    EXPECT_TRUE(works(uses_ublk() ? "grep -x 1 /sys/block/${DEV#/dev/}/queue/fua"
                                  : "cd /sys/block/${DEV#/dev/}/loop; grep -x 1 dio"));
    EXPECT_TRUE(
        works("head -c 3M /dev/urandom > data; "
              "dd if=data of=$DEV bs=1M seek=2500K oflag=direct; "
              "cmp -n 3M data $IMAGE 0 2500G; cmp -n 3M data $DEV 0 2500G"));
    must(stop(false));
    EXPECT_EQ(kernel_disk->device_path(), "");
    EXPECT_EQ(mounts(), 0U);
    EXPECT_FALSE(has_device());
    EXPECT_TRUE(works("test ! -e run"));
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

TEST_F(Kernel, StaleLinksGoButOneInUseIsNeitherRemovedNorReplaced) {
    ASSERT_TRUE(
        works("mkdir by-id second; ln -s /dev/null by-id/twinpath-naa.1; "
              "ln -s /dev/null by-id/twinpath-naa.2; ln -s /dev/null by-id/other"));
    must(start());
    EXPECT_TRUE(works("test ! -L by-id/twinpath-naa.2; rm by-id/other"));
    auto first = std::move(kernel_disk);
    EXPECT_EQ(link_target(), first->device_path());

    options.runtime_dir = path("second");
    must(start());
    must(stop(false));
    EXPECT_EQ(link_target(), first->device_path());
    kernel_disk = std::move(first);
}

TEST_F(Kernel, LinkStaysInItsDirectoryWhateverTheWwid) {
    disk.reset();
    device.emplace(*loop, kKernelGeometry, "t10.a b/../c");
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
    EXPECT_TRUE(fails_with(check_kernel_disk_support({.runtime_dir = path("absent/run")}),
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
    ASSERT_EQ(chown(directory.c_str(), kNobody, kNobody), 0);
    const auto check_as_nobody = [&] {
        const bool told = setuid(kNobody) == 0 && fails_with(check_kernel_disk_support(options),
                                                             Errc::permission_denied, "--nbd");
        return told ? 0 : 1;
    };
    EXPECT_EQ(ForkedCopy(check_as_nobody).wait(), 0);
}

TEST_F(Kernel, MountOptionsReachTheMountAndTheFileSystem) {
    options.mount_options = "noatime,suid,_netdev,commit=7";
    must(start_mounted());
    EXPECT_TRUE(works("findmnt -no OPTIONS 'my disk' | grep '^rw,nodev,noatime,.*commit=7'"));
    options.mount_options = "no_such_option";
    EXPECT_TRUE(fails_with(start_mounted(), Errc::invalid_argument, "no_such_option"));
    options.mount_options = "bind";
    EXPECT_TRUE(fails_with(start_mounted(), Errc::invalid_argument, "not options for a new mount"));
}

TEST_F(Kernel, FileTakesAnyBytesWithinTheDiskAndKeepsItsSize) {
    options.file = path("lun");
    ASSERT_TRUE(works("echo mine > lun"));
    EXPECT_TRUE(fails_with(start(), Errc::in_use, "exists"));
    ASSERT_TRUE(works("grep mine lun; rm lun"));
    must(start());
    EXPECT_TRUE(
        works("printf odd | dd of=lun bs=3 seek=1365 conv=notrunc oflag=dsync; "
              "cmp lun $IMAGE; grep -qa odd $IMAGE"));
    EXPECT_TRUE(std::ranges::any_of(device->completed, [](const auto& record) {
        return record.force_unit_access || record.operation == Operation::flush;
    }));
    EXPECT_TRUE(works("if (: > lun) || (echo >> lun); then exit 1; fi; cmp lun $IMAGE"));
    hold("exec 3< lun");
    EXPECT_TRUE(fails_with(stop(false), Errc::in_use, "still open"));
    user.reset();
    must(stop(false));
    EXPECT_TRUE(works("test ! -e lun"));
}

}  // namespace
}  // namespace twinpath::test
