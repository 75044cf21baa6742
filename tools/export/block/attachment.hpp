#pragma once

#include <string>

#include "tools/export/block/loop_device.hpp"
#include "tools/export/block/options.hpp"

// The kernel's side of a KernelDisk. All of it blocks on the FUSE file while that is being
// served, so it belongs in a helper process.
namespace twinpath::exports {

// A loop device over the FUSE file, formatted and mounted as the options say.
class Attachment {
public:
    static Result<Attachment> create(const KernelDiskOptions& options,
                                     const mpio::Geometry& geometry);

    const std::string& device_path() const { return device_.path(); }

    // Unmounts and removes the device, or leaves both in service.
    Result<void> release();

private:
    Attachment(LoopDevice device, std::optional<std::string> mount_dir, bool read_only);

    bool is_mounted() const;
    Result<void> mount();
    Result<void> unmount();
    Result<void> remove_device();

    LoopDevice device_;
    std::optional<std::string> mount_dir_;
    bool read_only_;
    std::string file_system_type_;
};

// Writes what the kernel has cached, for the mounts and the loop device over the FUSE file, to
// stable storage.
Result<void> write_out_caches(const KernelDiskOptions& options);

// Detaches those mounts, busy or not, and the FUSE file. The loop device goes with its last user.
Result<void> remove_mounts(const KernelDiskOptions& options);

}  // namespace twinpath::exports
