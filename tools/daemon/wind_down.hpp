#pragma once

#include <list>

#include "tools/daemon/disk_drain.hpp"
#include "tools/export/block/kernel_disk.hpp"

namespace twinpath::daemon {

// One attempt to get all data to the target, and the kernel's device removed. It decides how long
// each step may wait. Its calls run the loop.
class WindDown : Pinned {
public:
    // `kernel_disk` may be null. Otherwise it is on the first of the disks.
    WindDown(EventLoop& loop, std::list<DiskDrain>& drains, exports::KernelDisk* kernel_disk,
             std::function<bool()> interrupted);

    Result<void> refuse_without_path() const;
    // Flushes every disk and removes the kernel's, or refuses with Errc::in_use.
    Result<void> release_gently();
    // Removes the kernel's disk, cleanly if it can.
    Result<void> release_by_force();
    // Waits for what is in flight, and flushes what is left. One disk's failure spares the others.
    Result<void> flush_for_good();

private:
    enum class Stage { refusable, final };

    bool has_device() const;
    bool may_hold_unwritten_data(const DiskDrain& drain) const;
    Result<void> flush(DiskDrain& drain, Stage stage);
    Result<void> await(DiskDrain& drain, Stage stage, const std::function<bool()>& done);
    Result<void> stop_kernel_disk(bool force, Stage stage);
    std::optional<std::string> reason_to_give_up(DiskDrain& drain, Stage stage);

    EventLoop& loop_;
    std::list<DiskDrain>& drains_;
    exports::KernelDisk* kernel_disk_;
    std::function<bool()> interrupted_;
    Instant began_;
};

}  // namespace twinpath::daemon
