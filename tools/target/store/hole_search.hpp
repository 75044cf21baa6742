#pragma once

#include "tools/target/file_store.hpp"
#include "tools/target/store/background_queue.hpp"

namespace twinpath::target {

// Gives a map the holes of a regular file, and leaves it to `on_found` to complete it. A seek may
// read the file's whole extent tree, or ask a file server, so it is not for the loop.
BackgroundQueue::Job plan_hole_search(const BackingFile& file, StoreRequest& request,
                                      std::function<void()> on_found);

}  // namespace twinpath::target
