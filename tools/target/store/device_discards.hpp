#pragma once

#include "tools/target/file_store.hpp"
#include "tools/target/store/background_queue.hpp"

namespace twinpath::target {

// What discards can do to this file or device.
Unmapping probe_unmapping(const BackingFile& file);

// Completes a discard of a block device. Punching a hole in one would write zeros, which on most
// thin devices takes space, or is not offered.
BackgroundQueue::Job plan_device_discard(const BackingFile& device, StoreRequest& request);

}  // namespace twinpath::target
