#include "tools/target/store/device_discards.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "transport/io/files.hpp"

namespace twinpath::target {
namespace {

// Only whole sectors of the device can go.
Result<void> discard_sectors(int device, uint64_t offset, uint64_t length) {
    int sector = 512;
    ioctl(device, BLKSSZGET, &sector);
    const uint64_t start = (offset + sector - 1) / sector * sector;
    const uint64_t end = (offset + length) / sector * sector;
    const std::array<uint64_t, 2> range{start, end - start};
    if (start < end && ioctl(device, BLKDISCARD, range.data()) != 0 && errno != EOPNOTSUPP) {
        return system_error(errno, "cannot discard");
    }
    return {};
}

}  // namespace

Unmapping probe_unmapping(const BackingFile& file) {
    struct stat status{};
    fstat(file.data.get(), &status);
    if (file.is_block_device) {
        const std::string sysfs =
            fmt::format("/sys/dev/block/{}:{}/", major(status.st_rdev), minor(status.st_rdev));
        const bool is_partition = !read_first_line(sysfs + "start").empty();
        const std::string limit =
            read_first_line(sysfs + (is_partition ? "../" : "") + "queue/discard_max_bytes");
        return limit == "0" ? Unmapping::nothing : Unmapping::leaves_anything;
    }
    // Beyond the end, where there is nothing to lose.
    const bool cannot_punch = fallocate(file.data.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                        status.st_size, status.st_blksize) != 0 &&
                              (errno == EOPNOTSUPP || errno == ENOSYS);
    return cannot_punch ? Unmapping::nothing : Unmapping::leaves_zeros;
}

BackgroundQueue::Job plan_device_discard(const BackingFile& device, StoreRequest& request) {
    return {
        .work = std::bind_front(discard_sectors, device.data.get(), request.offset, request.length),
        .done = [&request](const Result<void>& result) {
            request.on_store_done(result ? StoreResult::ok : StoreResult::io_error);
        }};
}

}  // namespace twinpath::target
