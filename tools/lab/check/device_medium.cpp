#include <fcntl.h>
#include <liburing.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <array>

#include "tools/lab/check/medium.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

class DeviceMedium final : public Medium {
public:
    ~DeviceMedium() override {
        if (has_ring_) {
            io_uring_queue_exit(&ring_);
        }
    }

    Result<void> open(const std::string& path) {
        const std::string action = "cannot open " + quoted_text(path);
        struct stat status{};
        if (stat(path.c_str(), &status) != 0) {
            return system_error(errno, action, "check the path");
        }
        if (!S_ISBLK(status.st_mode)) {
            return Error{Errc::invalid_argument,
                         quoted_text(path) + " is not a block device; give one, or use --nbd"};
        }
        device_ = FileDescriptor(::open(path.c_str(), O_RDWR | O_DIRECT | O_EXCL | O_CLOEXEC));
        int block_size = 0;
        int is_read_only = 0;
        if (!device_ || ioctl(device_.get(), BLKGETSIZE64, &traits_.size) != 0 ||
            ioctl(device_.get(), BLKSSZGET, &block_size) != 0 ||
            ioctl(device_.get(), BLKROGET, &is_read_only) != 0) {
            const int cause = errno;
            return system_error(cause, action,
                                cause == EBUSY ? "unmount it first" : "check its permissions");
        }
        if (is_read_only != 0) {
            return Error{Errc::permission_denied,
                         quoted_text(path) + " is read-only; the check needs to write"};
        }
        traits_.block_size = block_size;
        if (const int result = io_uring_queue_init(kMaxDepth, &ring_, 0); result < 0) {
            return system_error(-result, "cannot use io_uring", "allow its system calls");
        }
        has_ring_ = true;
        return {};
    }

    Traits traits() const override { return traits_; }

    Result<void> submit(Transfer& transfer) override {
        if (transfer.kind == Transfer::Kind::trim) {
            return discard(transfer);
        }
        io_uring_sqe* sqe = io_uring_get_sqe(&ring_);
        const auto length = static_cast<unsigned>(transfer.data.size());
        if (transfer.kind == Transfer::Kind::read) {
            io_uring_prep_read(sqe, device_.get(), transfer.data.data(), length, transfer.offset);
        } else if (transfer.kind == Transfer::Kind::write) {
            io_uring_prep_write(sqe, device_.get(), transfer.data.data(), length, transfer.offset);
        } else {
            io_uring_prep_fsync(sqe, device_.get(), IORING_FSYNC_DATASYNC);
        }
        io_uring_sqe_set_data(sqe, &transfer);
        return {};
    }

    Result<void> wait(Duration limit) override {
        __kernel_timespec timeout{.tv_sec = limit / 1s, .tv_nsec = (limit % 1s).count()};
        io_uring_cqe* cqe = nullptr;
        const int result = io_uring_submit_and_wait_timeout(&ring_, &cqe, 1, &timeout, nullptr);
        if (result < 0 && result != -ETIME && result != -EINTR) {
            return system_error(-result, "cannot wait for the device");
        }
        while (io_uring_peek_cqe(&ring_, &cqe) == 0) {
            Transfer& transfer = *static_cast<Transfer*>(io_uring_cqe_get_data(cqe));
            const bool is_whole = static_cast<size_t>(cqe->res) == transfer.data.size();
            transfer.error = cqe->res < 0 ? -cqe->res : (is_whole ? 0 : EIO);
            io_uring_cqe_seen(&ring_, cqe);
        }
        return {};
    }

private:
    // Before Linux 6.12 only an ioctl discards, so this waits while the other requests go on.
    Result<void> discard(Transfer& transfer) {
        io_uring_submit(&ring_);
        const std::array<uint64_t, 2> range{transfer.offset, transfer.data.size()};
        const int error = ioctl(device_.get(), BLKDISCARD, range.data()) == 0 ? 0 : errno;
        traits_.can_trim = error != EOPNOTSUPP;
        transfer.error = traits_.can_trim ? error : 0;
        return {};
    }

    FileDescriptor device_;
    Traits traits_;
    io_uring ring_{};
    bool has_ring_ = false;
};

}  // namespace

Result<std::unique_ptr<Medium>> open_block_device(const std::string& path) {
    auto medium = std::make_unique<DeviceMedium>();
    TWINPATH_TRY(medium->open(path));
    return medium;
}

}  // namespace twinpath::lab
