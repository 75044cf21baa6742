#pragma once

#include <map>

#include "tools/target/backing_store.hpp"
#include "transport/io/events.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/readable_watcher.hpp"

namespace twinpath::target {

// Locks bind only those who ask for them. This reports the others: whoever has had a served image
// open for writing, or has deleted it. It does nothing if the user's inotify limits are reached.
class ImageWatcher : Pinned {
public:
    ImageWatcher(EventLoop& loop, events::Sink& events) : loop_(loop), events_(events) {}

    // `image` stays open for as long as the store lives.
    void watch(const std::shared_ptr<BackingStore>& store, int image);

private:
    struct Watched {
        std::weak_ptr<BackingStore> store;
        int image = -1;
        bool is_deleted = false;
        Instant quiet_until;
    };

    void read_notices();
    void on_notice(Watched& watched, uint32_t what);

    EventLoop& loop_;
    events::Sink& events_;
    FileDescriptor notices_;
    std::optional<ReadableWatcher> watcher_;
    std::map<int, Watched> watched_;
};

}  // namespace twinpath::target
