#include "tools/export/ublk/control.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <liburing.h>
#include <linux/ublk_cmd.h>
#include <sys/ioctl.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <functional>

#include "tools/common/child_process.hpp"
#include "tools/export/block/mount_table.hpp"

namespace twinpath::exports::ublk {
namespace {

constexpr const char* kControlPath = "/dev/ublk-control";
constexpr std::string_view kCharacterDevices = "/sys/class/ublk-char/ublkc";
constexpr std::string_view kUseFuse = "see dmesg, or use --block-driver fuse";

// Newer than Debian 12's headers: Linux 6.5, then 6.16.
constexpr uint32_t kGetFeatures = _IOR('u', 0x13, ublksrv_ctrl_cmd);
constexpr uint32_t kUpdateSize = 0x15;
constexpr uint64_t kCanUpdateSize = 1U << 10;

constexpr uint32_t kGetDeviceInfo = _IOR('u', UBLK_CMD_GET_DEV_INFO, ublksrv_ctrl_cmd);
constexpr DeviceId kAnyDevice{UINT32_MAX};
constexpr uint16_t kNoQueue = UINT16_MAX;
constexpr uint32_t kSectorSize = 512;
constexpr uint32_t kMaxDiscardSectors = kGiB / kSectorSize;
constexpr Duration kCommandCheckInterval = 10ms;

// No request ever times out. But if a server dies with its queue full, this is when that is seen.
constexpr Duration kDeadServerCheck = 100ms;

uint32_t control_command(uint32_t number) {
    return encode_command(number, sizeof(ublksrv_ctrl_cmd));
}

ublksrv_ctrl_cmd about(DeviceId id, uint64_t value = 0) {
    return {.dev_id = to_underlying(id), .queue_id = kNoQueue, .data = {value}};
}

template <typename T>
ublksrv_ctrl_cmd with_buffer(DeviceId id, T& buffer) {
    ublksrv_ctrl_cmd command = about(id);
    command.len = sizeof(T);
    command.addr = reinterpret_cast<uintptr_t>(&buffer);
    return command;
}

int await_result(io_uring& ring, const std::function<bool()>& has_had_its_effect) {
    for (;;) {
        __kernel_timespec interval{.tv_nsec = kCommandCheckInterval.count()};
        io_uring_cqe* cqe = nullptr;
        if (io_uring_wait_cqe_timeout(&ring, &cqe, &interval) == 0) {
            return std::max(-cqe->res, 0);
        }
        if (has_had_its_effect && has_had_its_effect()) {
            return 0;
        }
    }
}

// Returns 0 or an errno. These commands need larger entries than the event loop's ring has.
int run(uint32_t operation, const ublksrv_ctrl_cmd& command,
        const std::function<bool()>& has_had_its_effect = {}) {
    const FileDescriptor control(open(kControlPath, O_RDWR | O_CLOEXEC));
    if (!control) {
        return errno;
    }
    io_uring ring{};
    if (const int result = io_uring_queue_init(1, &ring, IORING_SETUP_SQE128); result < 0) {
        return -result;
    }
    io_uring_sqe* sqe = io_uring_get_sqe(&ring);
    io_uring_prep_rw(IORING_OP_URING_CMD, sqe, control.get(), nullptr, 0, 0);
    sqe->flags = IOSQE_ASYNC;
    sqe->cmd_op = operation;
    std::memcpy(reinterpret_cast<std::byte*>(sqe) + offsetof(io_uring_sqe, cmd), &command,
                sizeof(command));
    const int submitted = io_uring_submit(&ring);
    const int cause = submitted < 0 ? -submitted : await_result(ring, has_had_its_effect);
    io_uring_queue_exit(&ring);
    return cause;
}

Result<void> outcome(int cause, std::string_view action) {
    return cause == 0 ? Result<void>() : system_error(cause, action, kUseFuse);
}

Result<uint64_t> driver_features() {
    uint64_t features = 0;
    const int cause = run(kGetFeatures, with_buffer(kAnyDevice, features));
    if (cause != 0) {
        return system_error(cause, "cannot use ublk",
                            "it needs Linux 6.5 or later and 'modprobe ublk_drv'; else use "
                            "--block-driver fuse");
    }
    return features;
}

ublk_params parameters_for(const DeviceSettings& settings) {
    const mpio::Geometry& geometry = settings.geometry;
    const auto block_shift = static_cast<uint8_t>(std::countr_zero(geometry.block_size));
    const uint32_t read_only = geometry.read_only ? UBLK_ATTR_READ_ONLY : 0;
    return {.len = sizeof(ublk_params),
            .types = UBLK_PARAM_TYPE_BASIC | UBLK_PARAM_TYPE_DISCARD,
            .basic = {.attrs = UBLK_ATTR_VOLATILE_CACHE | UBLK_ATTR_FUA | read_only,
                      .logical_bs_shift = block_shift,
                      .physical_bs_shift = block_shift,
                      .io_opt_shift = block_shift,
                      .io_min_shift = block_shift,
                      .max_sectors = settings.max_transfer / kSectorSize,
                      .dev_sectors = geometry.size / kSectorSize},
            .discard = {.discard_granularity = geometry.block_size,
                        .max_discard_sectors = geometry.can_trim ? kMaxDiscardSectors : 0,
                        .max_write_zeroes_sectors = kMaxDiscardSectors,
                        .max_discard_segments = 1}};
}

}  // namespace

void load_driver() {
    if (access(kControlPath, F_OK) == 0) {
        return;
    }
    if (const Result<std::string> program = tools::find_program("modprobe", "/usr/sbin:/sbin")) {
        std::ignore = tools::run_to_its_end({.argv = {*program, "-q", "ublk_drv"}});
    }
}

Result<void> check_support() {
    TWINPATH_TRY(driver_features());
    const std::optional<MountEntry> devices = top_mount_at("/dev");
    if (!devices || devices->type != "devtmpfs") {
        return Error{Errc::unsupported,
                     "cannot use ublk: new devices do not appear in this /dev; give the container "
                     "the host's, or use --block-driver fuse"};
    }
    return {};
}

uint32_t encode_command(uint32_t number, size_t argument_size) {
    return static_cast<uint32_t>(_IOC(_IOC_READ | _IOC_WRITE, 'u', number, argument_size));
}

Result<DeviceId> add_device(const DeviceSettings& settings) {
    const Result<uint64_t> features = driver_features();
    TWINPATH_TRY(features);
    const uint64_t recovery =
        settings.waits_for_successor ? UBLK_F_USER_RECOVERY | UBLK_F_USER_RECOVERY_REISSUE : 0;
    ublksrv_ctrl_dev_info info{.nr_hw_queues = 1,
                               .queue_depth = settings.queue_depth,
                               .max_io_buf_bytes = settings.max_transfer,
                               .dev_id = to_underlying(kAnyDevice),
                               .flags = (*features & kCanUpdateSize) | recovery,
                               .ublksrv_flags = to_underlying(settings.owner)};
    TWINPATH_TRY(outcome(run(control_command(UBLK_CMD_ADD_DEV), with_buffer(kAnyDevice, info)),
                         "cannot add a ublk device"));
    const DeviceId id{info.dev_id};
    ublk_params parameters = parameters_for(settings);
    TWINPATH_TRY(outcome(run(control_command(UBLK_CMD_SET_PARAMS), with_buffer(id, parameters)),
                         "cannot describe the disk to ublk"));
    return id;
}

Result<void> start_device(DeviceId id, pid_t server) {
    TWINPATH_TRY(outcome(run(control_command(UBLK_CMD_START_DEV), about(id, server)),
                         "cannot start " + block_device_path(id)));
    // The device works without either setting.
    const std::string queue = fmt::format("/sys/block/ublkb{}/queue/", to_underlying(id));
    std::ofstream(queue + "io_timeout") << kDeadServerCheck / 1ms;
    std::ofstream(queue + "scheduler") << "none";  // ordering is the target's business
    return {};
}

Result<void> resize_device(DeviceId id, uint64_t size) {
    const Result<uint64_t> features = driver_features();
    TWINPATH_TRY(features);
    if ((*features & kCanUpdateSize) == 0) {
        return Error{Errc::unsupported, block_device_path(id) +
                                            " cannot grow before Linux 6.16; attach again to use "
                                            "the new size"};
    }
    return outcome(run(control_command(kUpdateSize), about(id, size / kSectorSize)),
                   "cannot resize " + block_device_path(id));
}

Result<void> begin_recovery(DeviceId id) {
    const int cause = run(control_command(UBLK_CMD_START_USER_RECOVERY), about(id));
    if (cause == EBUSY) {
        return Error{Errc::in_use, block_device_path(id) + " still has its earlier server"};
    }
    // EINVAL: a predecessor began, and was killed before it had asked for requests.
    return outcome(cause == EINVAL ? 0 : cause, "cannot take over " + block_device_path(id));
}

Result<void> end_recovery(DeviceId id, pid_t server) {
    return outcome(run(control_command(UBLK_CMD_END_USER_RECOVERY), about(id, server)),
                   "cannot take over " + block_device_path(id));
}

void stop_device(DeviceId id) {
    run(control_command(UBLK_CMD_STOP_DEV), about(id));
}

// Once the devices are gone, the command goes on to wait for their last user, which may be us.
Result<void> delete_device(DeviceId id) {
    const int cause =
        run(control_command(UBLK_CMD_DEL_DEV), about(id), [id] { return !exists(id); });
    return outcome(cause == ENODEV ? 0 : cause, "cannot remove " + block_device_path(id));
}

bool exists(DeviceId id) {
    return access(fmt::format("{}{}", kCharacterDevices, to_underlying(id)).c_str(), F_OK) == 0;
}

std::vector<DeviceId> devices_of(OwnerMark owner) {
    std::vector<DeviceId> ids;
    for (const std::string& path : paths_matching(fmt::format("{}[0-9]*", kCharacterDevices))) {
        const DeviceId id{static_cast<uint32_t>(std::stoul(path.substr(kCharacterDevices.size())))};
        ublksrv_ctrl_dev_info info{};
        if (run(kGetDeviceInfo, with_buffer(id, info)) == 0 &&
            OwnerMark{info.ublksrv_flags} == owner) {
            ids.push_back(id);
        }
    }
    return ids;
}

std::string character_device_path(DeviceId id) {
    return fmt::format("/dev/ublkc{}", to_underlying(id));
}

std::string block_device_path(DeviceId id) {
    return fmt::format("/dev/ublkb{}", to_underlying(id));
}

bool is_part_of(DeviceId id, std::string_view path) {
    const std::string whole = block_device_path(id);
    return path == whole || path.starts_with(whole + 'p');
}

}  // namespace twinpath::exports::ublk
