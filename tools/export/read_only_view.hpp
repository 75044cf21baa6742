#pragma once

#include "mpio/disk/block_device.hpp"

namespace twinpath::exports {

// A disk that says it is read-only, so that an ExportedDisk passes it no change.
class ReadOnlyView final : public mpio::BlockDevice {
public:
    explicit ReadOnlyView(mpio::BlockDevice& device) : device_(device) {}

    const std::string& wwid() const override { return device_.wwid(); }
    mpio::Geometry geometry() const override {
        mpio::Geometry shown = device_.geometry();
        shown.read_only = true;
        return shown;
    }
    void submit(mpio::Request& request) override { device_.submit(request); }
    mpio::CacheLosses cache_losses() const override { return device_.cache_losses(); }

private:
    mpio::BlockDevice& device_;
};

}  // namespace twinpath::exports
