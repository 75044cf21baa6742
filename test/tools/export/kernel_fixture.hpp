#pragma once

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "test/tools/common/workspace.hpp"
#include "test/tools/export/fake_device.hpp"
#include "tools/export/block/kernel_disk.hpp"
#include "tools/export/helper/checks.hpp"
#include "tools/export/helper/footprint.hpp"

namespace twinpath::test {

using exports::check_kernel_disk_support;
using exports::KernelDisk;
using mpio::Operation;
using tools::ChildProcess;

constexpr mpio::Geometry kKernelGeometry{
    .size = 48 * kMiB, .block_size = 4096, .can_trim = true, .can_zero_thinly = true};

// The guest of test/interop runs these tests again, on ublk.
inline exports::BlockDriver driver_under_test() {
    const char* name = std::getenv("TWINPATH_TEST_BLOCK_DRIVER");
    return must(exports::parse_block_driver(name != nullptr ? name : "fuse"));
}

// Runs `body` in a copy of this process that holds none of its descriptors.
class ForkedCopy : Pinned {
public:
    explicit ForkedCopy(const std::function<int()>& body) {
        pid_ = fork();
        if (pid_ == 0) {
            close_range(STDERR_FILENO + 1, ~0U, 0);
            _exit(body());
        }
    }

    ~ForkedCopy() { kill(); }

    int wait() {
        int status = -1;
        waitpid(std::exchange(pid_, 0), &status, 0);
        return status;
    }

    void kill() {
        if (pid_ > 0) {
            ::kill(pid_, SIGKILL);
            wait();
        }
    }

private:
    pid_t pid_ = 0;
};

// Only child processes use the disk, since this thread serves it.
class Kernel : public Workspace {
protected:
    using Pending = std::optional<Result<void>>;

    void SetUp() override {
        mkdir(mount_dir.c_str(), S_IRWXU);
        if (const Result<void> support = check_kernel_disk_support(options); !support) {
            GTEST_SKIP() << support.error().message;
        }
        use_device(kKernelGeometry);
    }

    void TearDown() override {
        user.reset();
        discard();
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

    void discard() {
        if (kernel_disk && !kernel_disk->has_stopped()) {
            std::ignore = stop_by_force_and_give_up();
        }
        kernel_disk.reset();
    }

    Result<void> start() {
        discard();
        TWINPATH_ASSIGN(kernel_disk, KernelDisk::create(*loop, options, [] {}));
        ublk_mark = exports::Footprint::ublk_mark(options);
        Pending pending;
        kernel_disk->start(*disk, into(pending));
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
    std::unique_ptr<ForkedCopy> start_victim() {
        const auto serve = [this, image = device->image_path()] {
            const auto own_loop = must(EventLoop::create());
            FakeDevice own_device(*own_loop, kKernelGeometry);
            own_device.use_image(image);
            exports::ExportedDisk own_disk(*own_loop, own_device);
            const auto victim = must(KernelDisk::create(*own_loop, options, [] {}));
            victim->start(own_disk,
                          [&](const Result<void>&) { mkdir(path("ready").c_str(), S_IRWXU); });
            while (access(path("stall").c_str(), F_OK) != 0) {
                own_loop->run_for(1ms);
            }
            own_device.stall();
            own_loop->run_until([&] { return own_device.queued() > 0; });
            mkdir(path("stalled").c_str(), S_IRWXU);
            own_loop->run_for(kPatience);
            return 0;
        };
        return std::make_unique<ForkedCopy>(serve);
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

}  // namespace twinpath::test
