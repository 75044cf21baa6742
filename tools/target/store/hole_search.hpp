#pragma once

#include "tools/target/file_store.hpp"
#include "tools/target/store/background_job.hpp"

namespace twinpath::target {

// The maps of a regular file, one after another. A seek may read the file's whole extent tree, or
// ask a file server, so it is not for the loop.
class HoleSearch : Pinned {
public:
    // Is given each request with the holes that the file has, and completes it.
    using Handler = std::function<void(StoreRequest&)>;

    HoleSearch(EventLoop& loop, const BackingFile& file, Handler on_found)
        : file_(file), on_found_(std::move(on_found)), job_(loop) {}

    void submit(StoreRequest& request);
    void abandon_requests();

private:
    void search_next();

    const BackingFile& file_;
    Handler on_found_;
    IntrusiveList<StoreRequest> waiting_;
    BackgroundJob job_;
};

}  // namespace twinpath::target
