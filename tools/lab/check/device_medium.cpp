#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <deque>

#include "tools/lab/check/medium.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

class DeviceMedium final : public Medium {
public:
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
        TWINPATH_ASSIGN(loop_, EventLoop::create());
        return {};
    }

    Traits traits() const override { return traits_; }

    Result<void> submit(Transfer& transfer) override {
        if (transfer.kind == Transfer::Kind::trim) {
            return discard(transfer);
        }
        const auto idle = std::ranges::find_if_not(
            slots_, [](const Slot& slot) { return slot.operation.pending(); });
        Slot& slot = idle != slots_.end() ? *idle : slots_.emplace_back(*this);
        slot.transfer = &transfer;
        slot.operation.start(request_for(transfer));
        return {};
    }

    Result<void> wait(Duration limit) override {
        const uint64_t before = completed_;
        loop_->run_until([&] { return completed_ > before; }, limit);
        return {};
    }

private:
    struct Slot {
        explicit Slot(DeviceMedium& medium)
            : operation(*medium.loop_, [this, &medium](int result) {
                  const bool is_whole = static_cast<size_t>(result) == transfer->data.size();
                  transfer->error = result < 0 ? -result : (is_whole ? 0 : EIO);
                  ++medium.completed_;
              }) {}

        Transfer* transfer = nullptr;
        IoOperation operation;
    };

    io::Request request_for(const Transfer& transfer) const {
        if (transfer.kind == Transfer::Kind::read) {
            return io::Read{device_.get(), transfer.data, transfer.offset, io::Caching::direct};
        }
        if (transfer.kind == Transfer::Kind::write) {
            return io::Write{device_.get(), transfer.data, transfer.offset, io::Caching::direct};
        }
        return io::Fdatasync{device_.get()};
    }

    // Before Linux 6.12 only an ioctl discards, so this waits while the other requests go on.
    Result<void> discard(Transfer& transfer) {
        SystemLoop::of(*loop_).backend().submit();
        const std::array<uint64_t, 2> range{transfer.offset, transfer.data.size()};
        const int error = ioctl(device_.get(), BLKDISCARD, range.data()) == 0 ? 0 : errno;
        traits_.can_trim = error != EOPNOTSUPP;
        transfer.error = traits_.can_trim ? error : 0;
        return {};
    }

    FileDescriptor device_;
    Traits traits_;
    std::unique_ptr<EventLoop> loop_;
    std::deque<Slot> slots_;
    uint64_t completed_ = 0;
};

}  // namespace

Result<std::unique_ptr<Medium>> open_block_device(const std::string& path) {
    auto medium = std::make_unique<DeviceMedium>();
    TWINPATH_TRY(medium->open(path));
    return medium;
}

}  // namespace twinpath::lab
