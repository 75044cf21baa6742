#pragma once

#include <memory>

#include "mpio/disk/block_device.hpp"
#include "tools/export/helper/held_device.hpp"

namespace twinpath::exports {

// A loop device with direct I/O. It stays, unused or not, until it is released.
class LoopDevice final : public HeldDevice {
public:
    static Result<std::unique_ptr<HeldDevice>> attach(const std::string& backing_file,
                                                      const mpio::Geometry& geometry);
    // Errc::not_found if the device at `path` no longer belongs to that file.
    static Result<std::unique_ptr<HeldDevice>> hold(const std::string& path,
                                                    const std::string& backing_file);

    // Has the kernel remove it when its last user closes it.
    static void dismiss(const std::string& path, const std::string& backing_file);

    bool try_release() override;
    Result<void> grow(uint64_t size) override;

private:
    explicit LoopDevice(std::string backing_file);

    Result<void> find_partitions();

    bool has_users() const override;

    std::string backing_file_;
};

}  // namespace twinpath::exports
