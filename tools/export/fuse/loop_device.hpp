#pragma once

#include <memory>

#include "tools/export/block/held_device.hpp"

namespace twinpath::exports {

// A loop device with direct I/O. The kernel removes it when its last user closes it.
class LoopDevice final : public HeldDevice {
public:
    static Result<std::unique_ptr<HeldDevice>> attach(const std::string& backing_file,
                                                      const mpio::Geometry& geometry);
    // Holds the device at `path` if it still belongs to that file, and else attaches a new one.
    static Result<std::unique_ptr<HeldDevice>> hold(const std::string& path,
                                                    const std::string& backing_file,
                                                    const mpio::Geometry& geometry);

    bool try_release() override;
    Result<void> grow(uint64_t size) override;

private:
    LoopDevice(std::string backing_file, const mpio::Geometry& geometry);

    bool has_users() const override;

    std::string backing_file_;
};

}  // namespace twinpath::exports
