#include "tools/export/block/device_record.hpp"

#include <sys/stat.h>

#include "tools/common/memory_pressure.hpp"
#include "tools/export/block/mount_table.hpp"
#include "tools/export/fuse/fuse_file.hpp"
#include "tools/export/ublk/ublk_queue.hpp"

namespace twinpath::exports {

DeviceRecord DeviceRecord::unpack(const tools::Parcel& parcel) {
    DeviceRecord record{.options = KernelDiskOptions::unpack(parcel),
                        .device = parcel.text("device"),
                        .runtime_lock = parcel.descriptor("lock"),
                        .buffers = parcel.descriptor("buffers"),
                        .fuse_connection = parcel.descriptor("fuse"),
                        .link_lock = parcel.descriptor("link")};
    if (const std::optional<uint64_t> id = parcel.find_number("ublk_id")) {
        record.ublk_id = ublk::DeviceId{static_cast<uint32_t>(*id)};
    }
    return record;
}

tools::Parcel DeviceRecord::without_descriptors() const {
    tools::Parcel parcel;
    options.pack(parcel);
    if (ublk_id) {
        parcel.set_number("ublk_id", to_underlying(*ublk_id));
    }
    return parcel.set("device", device);
}

tools::Parcel DeviceRecord::pack() const {
    return without_descriptors()
        .set_descriptor("lock", runtime_lock)
        .set_descriptor("buffers", buffers)
        .set_descriptor("fuse", fuse_connection)
        .set_descriptor("link", link_lock);
}

bool DeviceRecord::is_intact() const {
    struct stat status{};
    if (!buffers || (options.has_device() && stat(device.c_str(), &status) < 0)) {
        return false;
    }
    if (ublk_id) {
        return ublk::exists(*ublk_id);
    }
    return fuse_connection && FuseFile::is_alive(*fuse_connection) &&
           (!options.has_device() ||
            loop_backing_file(status.st_rdev) == backing_file_path(options));
}

Result<std::unique_ptr<BlockServer>> DeviceRecord::start_server(EventLoop& loop,
                                                                ExportedDisk& disk) const {
    Result<tools::SharedMemory> memory = BlockServer::map_memory(*buffers);
    TWINPATH_TRY(memory);
    tools::prepare_for_memory_pressure();
    if (!ublk_id) {
        return std::make_unique<FuseFile>(loop, disk, *std::move(memory), fuse_connection);
    }
    Result<std::unique_ptr<UblkQueue>> queue =
        UblkQueue::open(loop, disk, *std::move(memory), *ublk_id);
    TWINPATH_TRY(queue);
    return *std::move(queue);
}

}  // namespace twinpath::exports
