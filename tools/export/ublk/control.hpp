#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "mpio/disk/block_device.hpp"
#include "transport/io/result.hpp"

// Commands to Linux's ublk driver. Each blocks, and those that say so wait for the device's I/O,
// which makes them work for a helper process.
namespace twinpath::exports::ublk {

enum class DeviceId : uint32_t {};

// Stored with a device by the kernel, so that its maker can find it again after a kill.
enum class OwnerMark : uint64_t {};

// Nothing else loads the driver. A failure shows in check_support().
void load_driver();
Result<void> check_support();

// The driver wants the number in an io_uring command to be encoded as that of an ioctl.
uint32_t encode_command(uint32_t number, size_t argument_size);

struct DeviceSettings {
    OwnerMark owner{};
    mpio::Geometry geometry;
    uint16_t queue_depth = 0;
    uint32_t max_transfer = 0;
    bool waits_for_successor = false;  // else I/O fails once its server has ended
};

// Makes the character device, which stays until it is deleted, even if this fails.
Result<DeviceId> add_device(const DeviceSettings& settings);
// Makes the block device, once `server` has asked for requests. Waits for I/O.
Result<void> start_device(DeviceId id, pid_t server);
Result<void> resize_device(DeviceId id, uint64_t size);
// For a device whose server has ended. The error is Errc::in_use until the kernel has noticed that.
Result<void> begin_recovery(DeviceId id);
// Once the new server has asked for requests. It gets those that the last one left unanswered.
Result<void> end_recovery(DeviceId id, pid_t server);
// Removes the block device, and fails the I/O that waits for a successor.
void stop_device(DeviceId id);
// Removes both devices, whoever has them open. Waits for I/O.
Result<void> delete_device(DeviceId id);

bool exists(DeviceId id);
std::vector<DeviceId> devices_of(OwnerMark owner);

std::string character_device_path(DeviceId id);
std::string block_device_path(DeviceId id);
// Whether `path` is that of the block device or of one of its partitions.
bool is_part_of(DeviceId id, std::string_view path);

}  // namespace twinpath::exports::ublk
