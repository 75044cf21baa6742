#pragma once

#include "tools/target/file_store.hpp"
#include "tools/target/store/background_job.hpp"

namespace twinpath::target {

// What discards can do to this file or device.
Unmapping probe_unmapping(const BackingFile& file);

// The discards of a block device, one after another. Punching a hole in one would write zeros,
// which on most thin devices takes space, or is not offered.
class DeviceDiscards : Pinned {
public:
    DeviceDiscards(EventLoop& loop, const BackingFile& device) : device_(device), job_(loop) {}

    void submit(StoreRequest& request);
    void abandon_requests();

private:
    void start_next();

    const BackingFile& device_;
    IntrusiveList<StoreRequest> waiting_;
    BackgroundJob job_;
};

}  // namespace twinpath::target
