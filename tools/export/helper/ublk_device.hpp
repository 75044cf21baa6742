#pragma once

#include <memory>

#include "tools/export/helper/held_device.hpp"
#include "tools/export/ublk/control.hpp"

namespace twinpath::exports {

// The block device in front of a UblkQueue. It stays until it is deleted.
class UblkDevice final : public HeldDevice {
public:
    static Result<std::unique_ptr<HeldDevice>> start(ublk::DeviceId id, pid_t server);
    // For one that has been started.
    static Result<std::unique_ptr<HeldDevice>> hold(ublk::DeviceId id);

    Result<void> grow(uint64_t size) override { return ublk::resize_device(id_, size); }

private:
    explicit UblkDevice(ublk::DeviceId id) : id_(id) {}

    bool has_users() const override;

    ublk::DeviceId id_;
};

}  // namespace twinpath::exports
