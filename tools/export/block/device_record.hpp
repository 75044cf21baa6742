#pragma once

#include "tools/export/block/block_server.hpp"
#include "tools/export/block/options.hpp"
#include "tools/export/ublk/control.hpp"

namespace twinpath::exports {

// All that a process needs to serve a KernelDisk, or to remove it, whichever process made it.
struct DeviceRecord {
    static DeviceRecord unpack(const tools::Parcel& parcel);
    // For a helper, which must not hold what it may have to wait on.
    tools::Parcel without_descriptors() const;
    tools::Parcel pack() const;

    // False once somebody has taken the device away, or aborted its FUSE connection.
    bool is_intact() const;
    Result<std::unique_ptr<BlockServer>> start_server(EventLoop& loop, ExportedDisk& disk) const;

    KernelDiskOptions options;
    std::string device;  // empty if there is none, and until it is ready
    std::optional<ublk::DeviceId> ublk_id;
    tools::SharedDescriptor runtime_lock;
    tools::SharedDescriptor buffers;
    tools::SharedDescriptor fuse_connection;
    tools::SharedDescriptor link_lock;
};

}  // namespace twinpath::exports
